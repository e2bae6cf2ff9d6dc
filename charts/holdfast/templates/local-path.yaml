{{- $localPath := dig "adopt" "localPath" dict .Values.AsMap }}
{{- if and $localPath.enabled (dig "create" "enabled" false $localPath) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ base $localPath.configMap | quote }}
  namespace: {{ dir $localPath.configMap | quote }}
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
data:
  config.json: |
    {{- pick $localPath.create "nodePathMap" | toPrettyJson | nindent 4 }}
  # Holdfast runs no script. It reads from this one that, as on k3s, only root may enter the base.
  setup: mkdir -m 0777 -p "$VOL_DIR" && chmod 700 "$VOL_DIR/.."
{{- with $localPath.create.storageClass }}
{{- $annotations := deepCopy ($localPath.create.annotations | default dict) }}
{{- if $localPath.create.default }}{{ $_ := set $annotations "storageclass.kubernetes.io/is-default-class" "true" }}{{ end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ . | quote }}
  labels:
    {{- include "holdfast.labels" $ | nindent 4 }}
  annotations: {{ toJson $annotations }}
provisioner: {{ first $localPath.provisioners | quote }}
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
{{- end }}
{{- end }}
