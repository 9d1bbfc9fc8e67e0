{{- if .Values.ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "hub.metadata" . | nindent 2 }}
  annotations: {{- toYaml .Values.ingress.annotations | nindent 4 }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  rules:
    {{- range include "hub.passthroughHosts" . | fromYaml }}
    - host: {{ quote .host }}
      http:
        paths:
          # No path: a router that passes TLS through sees none, and OpenShift's refuses one.
          - pathType: ImplementationSpecific
            backend:
              service:
                name: {{ include "hub.name" $ }}
                port: {number: {{ .port }}}
    {{- end }}
{{- end }}
{{- if .Values.tlsRoute.enabled }}
{{- if not .Values.tlsRoute.parentRefs }}{{ fail "tlsRoute.parentRefs must name a Gateway" }}{{ end }}
{{- range $name, $route := include "hub.passthroughHosts" . | fromYaml }}
---
apiVersion: {{ $.Values.tlsRoute.apiVersion }}
kind: TLSRoute
metadata:
  name: {{ include "hub.name" $ }}-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "hub.labels" $ | nindent 4 }}
spec:
  parentRefs: {{- toYaml $.Values.tlsRoute.parentRefs | nindent 4 }}
  hostnames: [{{ quote $route.host }}]
  rules:
    - backendRefs:
        - {name: {{ include "hub.name" $ }}, port: {{ $route.port }}}
{{- end }}
{{- end }}
