# Prometheus, which scrapes the node and the pods that ask for it. docs/guides/monitoring.md installs it with alerts.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: prometheus
  namespace: monitoring
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: prometheus
rules:
- apiGroups: [""]
  resources: [nodes, pods, services, endpoints]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [nodes/proxy]
  verbs: [get]
- nonResourceURLs: [/metrics]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: prometheus
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: prometheus}
subjects:
- {kind: ServiceAccount, name: prometheus, namespace: monitoring}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: prometheus
  namespace: monitoring
data:
  prometheus.yml: |
    global:
      scrape_interval: 10s
      evaluation_interval: 10s
    rule_files: [/etc/alerts/*.yml]
    scrape_configs:
    # Pods, workloads, claims, the node and the manifest files.
    - job_name: podherd
      scheme: https
      tls_config: &ca {ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
      authorization: &token {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
      static_configs:
      - targets: [kubernetes.default.svc:443]

    # The claims' usage.
    - job_name: kubelet
      scheme: https
      tls_config: *ca
      authorization: *token
      kubernetes_sd_configs: [{role: node}]
      relabel_configs:
      - {target_label: __address__, replacement: "kubernetes.default.svc:443"}
      - {source_labels: [__meta_kubernetes_node_name], target_label: __metrics_path__, replacement: /api/v1/nodes/$1/proxy/metrics}

    # The containers' usage.
    - job_name: cadvisor
      scheme: https
      tls_config: *ca
      authorization: *token
      kubernetes_sd_configs: [{role: node}]
      relabel_configs:
      - {target_label: __address__, replacement: "kubernetes.default.svc:443"}
      - {source_labels: [__meta_kubernetes_node_name], target_label: __metrics_path__, replacement: /api/v1/nodes/$1/proxy/metrics/cadvisor}

    # Pods with the annotations prometheus.io/scrape: "true" and prometheus.io/port.
    - job_name: pods
      kubernetes_sd_configs: [{role: pod}]
      relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_annotation_prometheus_io_scrape, __meta_kubernetes_pod_phase], regex: "true;Running", action: keep}
      - {source_labels: [__meta_kubernetes_pod_annotation_prometheus_io_path], regex: (.+), target_label: __metrics_path__}
      - {source_labels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_prometheus_io_port], regex: (.+);(.+), replacement: "$1:$2", target_label: __address__}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}

    # The pods behind Services with those annotations.
    - job_name: services
      kubernetes_sd_configs: [{role: endpoints}]
      relabel_configs:
      - {source_labels: [__meta_kubernetes_service_annotation_prometheus_io_scrape], regex: "true", action: keep}
      - {source_labels: [__meta_kubernetes_service_annotation_prometheus_io_path], regex: (.+), target_label: __metrics_path__}
      - {source_labels: [__address__, __meta_kubernetes_service_annotation_prometheus_io_port], regex: '(.+):\d+;(.+)', replacement: "$1:$2", target_label: __address__}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_service_name], target_label: service}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: prometheus
  namespace: monitoring
spec:
  serviceName: prometheus
  selector:
    matchLabels: {app: prometheus}
  template:
    metadata:
      labels: {app: prometheus}
      annotations:
        podherd/restart-on-config-change: "true"
    spec:
      serviceAccountName: prometheus
      securityContext: {runAsUser: 65534, runAsGroup: 65534, fsGroup: 65534}
      containers:
      - name: prometheus
        image: prom/prometheus:v2.53.0
        command: [/bin/prometheus]
        args:
        - --config.file=/etc/prometheus/prometheus.yml
        - --storage.tsdb.path=/prometheus
        - --storage.tsdb.retention.size=4GB
        ports:
        - {name: http, containerPort: 9090}
        readinessProbe:
          httpGet: {path: /-/ready, port: http}
          periodSeconds: 2
        resources:
          requests: {cpu: 50m, memory: 128Mi}
          limits: {memory: 512Mi}
        volumeMounts:
        - {name: config, mountPath: /etc/prometheus}
        - {name: alerts, mountPath: /etc/alerts}
        - {name: data, mountPath: /prometheus}
      volumes:
      - name: config
        configMap: {name: prometheus}
      - name: alerts
        configMap: {name: alerts}
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: prometheus
  namespace: monitoring
  annotations:
    prometheus.io/scrape: "true"
spec:
  selector: {app: prometheus}
  ports:
  - {name: http, port: 9090}
