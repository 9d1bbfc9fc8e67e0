{{- $monitoring := .Values.monitoring -}}
{{- $metadata := include "hub.metadata" . | fromYaml -}}
{{- $_ := merge $metadata.labels $monitoring.labels -}}
{{- if $monitoring.serviceMonitor.enabled }}
{{- $secret := required "monitoring.serviceMonitor needs monitoring.existingSecret" $monitoring.existingSecret }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "hub.selector" . | nindent 6 }}
  endpoints:
    - port: api
      scheme: https
      {{- with $monitoring.serviceMonitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      # A target's own `cluster` label would otherwise displace the one that names a managed cluster.
      honorLabels: true
      authorization:
        credentials: {name: {{ quote $secret }}, key: token}
      tlsConfig:
        {{- with $monitoring.serviceMonitor.tlsConfig }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        serverName: {{ include "hub.serviceHost" . }}
        ca:
          secret: {name: {{ quote $secret }}, key: ca.crt}
        {{- end }}
      # The rules tell hubs apart by `job`.
      relabelings:
        - targetLabel: job
          replacement: {{ .Release.Namespace }}/{{ include "hub.name" . }}
{{- end }}
{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- toYaml $metadata | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "hub.name" . }}-grafana
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) $metadata.labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  roadstead.json: {{ .Files.Get "files/grafana.json" | quote }}
{{- end }}
