{{- define "agent.role" -}}
{{- $name := include "agent.globalName" .root -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote .namespace }}
  labels: {{- include "agent.labels" .root | nindent 4 }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote .namespace }}
  labels: {{- include "agent.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects: {{- include "agent.subjects" .root | nindent 2 }}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata: {{- include "agent.metadata" . | nindent 2 }}
{{- if and .Values.rbac.create .Values.onlyNamespaces }}
{{- $everything := list (dict "apiGroups" (list "*") "resources" (list "*") "verbs" (list "*")) }}
{{- range .Values.onlyNamespaces }}
{{ include "agent.role" (dict "root" $ "namespace" . "rules" $everything) }}
{{- end }}
{{- if not (has .Release.Namespace .Values.onlyNamespaces) }}
{{- $verbs := list "get" "list" "watch" "create" "update" "patch" "delete" }}
{{- $ledger := dict "apiGroups" (list "") "resources" (list "secrets") "verbs" $verbs }}
{{- $election := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" $verbs }}
{{ include "agent.role" (dict "root" . "namespace" .Release.Namespace "rules" (list $ledger $election)) }}
{{- end }}
{{- else if .Values.rbac.create }}
---
# A work may hold any kind, roles included. Its `executor` narrows the rights used for it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "agent.globalName" . }}
  labels: {{- include "agent.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: {{- include "agent.subjects" . | nindent 2 }}
{{- end }}
