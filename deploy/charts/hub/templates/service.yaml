{{- $service := .Values.service -}}
{{- $external := ne $service.type "ClusterIP" -}}
apiVersion: v1
kind: Service
metadata: {{- include "hub.metadata" . | nindent 2 }}
  {{- with $service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  selector: {{- include "hub.selector" . | nindent 4 }}
  ports:
    - name: api
      port: {{ $service.apiPort }}
      targetPort: api
      {{- if and $external $service.apiNodePort }}
      nodePort: {{ $service.apiNodePort }}
      {{- end }}
    - name: agents
      port: {{ $service.agentPort }}
      targetPort: agents
      {{- if and $external $service.agentNodePort }}
      nodePort: {{ $service.agentNodePort }}
      {{- end }}
  {{- with $service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{- toYaml . | nindent 4 }}
  {{- end }}
