{{- if and .Values.token .Values.existingSecret }}{{ fail "set token or existingSecret, not both" }}{{ end }}
{{- with .Values.token -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "agent.name" $ }}-join
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "agent.labels" $ | nindent 4 }}
data:
  token: {{ b64enc . }}
{{- end }}
