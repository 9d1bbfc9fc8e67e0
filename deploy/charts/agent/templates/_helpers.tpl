{{- define "agent.name" -}}
{{- $name := printf "%s-%s" .Release.Name .Chart.Name -}}
{{- if contains .Chart.Name .Release.Name }}{{ $name = .Release.Name }}{{ end -}}
{{- .Values.fullnameOverride | default $name | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "agent.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "agent.labels" -}}
{{ include "agent.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "agent.metadata" -}}
name: {{ include "agent.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "agent.labels" . | nindent 2 }}
{{- end }}

{{/* For objects outside the release's namespace, which two releases must not share. */}}
{{- define "agent.globalName" -}}
{{ include "agent.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "agent.subjects" -}}
- kind: ServiceAccount
  name: {{ include "agent.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "agent.image" -}}
{{- with .Values.image -}}
{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}
{{- end -}}
{{- end }}
