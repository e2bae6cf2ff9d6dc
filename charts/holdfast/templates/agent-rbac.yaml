apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-agent
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
rules:
  - apiGroups: [holdfast.storage]
    resources: [nodevolumes, nodeinventories]
    verbs: [get, list, watch]
  - apiGroups: [holdfast.storage]
    resources: [nodevolumes/status, nodeinventories/status]
    verbs: [get, patch, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
{{- if (.Values.admissionPolicy).enabled }}
---
# RBAC cannot tell one node's agent from another's. The node's name in the pod's token can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: holdfast-agent
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [holdfast.storage]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [nodevolumes/status, nodeinventories/status]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [events]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:holdfast-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: owners
      expression: >-
        [dyn(object), dyn(oldObject)].filter(o, o != null).map(o,
          request.resource.resource == 'nodevolumes' ? o.spec.node :
          request.resource.resource == 'nodeinventories' ? o.metadata.name :
          o.?source.?component.orValue('') == 'holdfast-agent' ? o.source.?host.orValue('') : '')
  validations:
    - expression: variables.node != '' && variables.owners.all(owner, owner == variables.node)
      message: a Holdfast agent may write only its own node's objects and Events
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: holdfast-agent
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
spec:
  policyName: holdfast-agent
  validationActions: [Deny]
{{- end }}
