{{- range $component := list "agent" "controller" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: holdfast-{{ $component }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "holdfast.labels" $ | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast-{{ $component }}
  labels:
    {{- include "holdfast.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: holdfast-{{ $component }}}
subjects:
  - {kind: ServiceAccount, name: holdfast-{{ $component }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
