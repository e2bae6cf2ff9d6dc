//! The CSI and kubelet registration protocols, generated from `proto/`.

pub mod v1 {
    tonic::include_proto!("csi.v1");
}

pub mod registration {
    tonic::include_proto!("pluginregistration");
}
