{{- /* Added to Kubernetes' own roles, so that a namespace's users can back up its claims. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-backups-view
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [holdfast.storage]
    resources: [volumebackups]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-backups-edit
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  # The spec cannot change. `patch` and `update` are for labels, and for `kubectl apply`.
  - apiGroups: [holdfast.storage]
    resources: [volumebackups]
    verbs: [get, list, watch, create, patch, update, delete, deletecollection]
