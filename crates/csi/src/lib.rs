//! The CSI and kubelet registration protocols.
