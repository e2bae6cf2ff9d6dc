apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: holdfast.storage
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
spec:
  attachRequired: false
  podInfoOnMount: true
  fsGroupPolicy: File
  storageCapacity: {{ .Values.capacityTracking }}
  volumeLifecycleModes: [Persistent]
