{{- /* A ClusterRole, as the ConfigMap's namespace may not exist yet. It opens only ConfigMaps of this one name. */}}
{{- with .Values.discovery.existingConfigMap }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-discovery
  labels:
    {{- include "holdfast.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ base . | quote }}]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast-discovery
  labels:
    {{- include "holdfast.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: holdfast-discovery}
subjects:
  - {kind: ServiceAccount, name: holdfast-controller, namespace: {{ $.Release.Namespace }}}
{{- end }}
