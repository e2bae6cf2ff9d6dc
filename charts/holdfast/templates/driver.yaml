apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: holdfast.storage
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
  annotations:
    # For the pod that `kubectl holdfast import` runs.
    holdfast.storage/image: {{ include "holdfast.image" . | quote }}
spec:
  attachRequired: false
  podInfoOnMount: true
  fsGroupPolicy: File
  storageCapacity: {{ .Values.capacityTracking }}
  volumeLifecycleModes: [Persistent]
