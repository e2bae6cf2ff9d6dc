apiVersion: v2
name: holdfast
description: Node-local persistent storage for Kubernetes.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
keywords: [storage, csi, local]
annotations:
  artifacthub.io/license: Apache-2.0
