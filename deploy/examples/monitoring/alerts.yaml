# The alert rules of prometheus.yaml. docs/guides/monitoring.md says what to do about each.
apiVersion: v1
kind: ConfigMap
metadata:
  name: alerts
  namespace: monitoring
data:
  podherd.yml: |
    groups:
    - name: manifests
      rules:
      - alert: ManifestRefused
        expr: podherd_manifest_file_state{state="Refused"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} is refused, so nothing in it runs"
      - alert: ManifestStale
        expr: podherd_manifest_file_state{state="Stale"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} has an edit that is not applied; its last good version runs"
      - alert: ManifestPartlyApplied
        expr: podherd_manifest_file_errors > 0 and on (file) podherd_manifest_file_state{state="Accepted"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} is applied only in part"

    - name: workloads
      rules:
      - alert: DeploymentReplicasMissing
        expr: kube_deployment_status_replicas_available < kube_deployment_spec_replicas
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Deployment {{ $labels.namespace }}/{{ $labels.deployment }} has fewer ready pods than it wants"
      - alert: StatefulSetReplicasMissing
        expr: kube_statefulset_status_replicas_ready < kube_statefulset_replicas
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "StatefulSet {{ $labels.namespace }}/{{ $labels.statefulset }} has fewer ready pods than it wants"
      - alert: DaemonSetPodMissing
        expr: kube_daemonset_status_number_ready < kube_daemonset_status_desired_number_scheduled
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "DaemonSet {{ $labels.namespace }}/{{ $labels.daemonset }} has fewer ready pods than it wants"
      - alert: DeploymentRolloutStuck
        expr: kube_deployment_status_condition{condition="Progressing",status="false"} == 1
        labels: {severity: warning}
        annotations:
          summary: "Deployment {{ $labels.namespace }}/{{ $labels.deployment }} has passed its progress deadline"
      - alert: PodCrashLooping
        expr: max_over_time(kube_pod_container_status_waiting_reason{reason="CrashLoopBackOff"}[5m]) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pod {{ $labels.namespace }}/{{ $labels.pod }} keeps crashing"
      - alert: PodPending
        expr: kube_pod_status_phase{phase="Pending"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pod {{ $labels.namespace }}/{{ $labels.pod }} does not start"
      - alert: ContainerOOMKilled
        expr: |
          kube_pod_container_status_last_terminated_reason{reason="OOMKilled"} == 1
          and ignoring (reason) time() - kube_pod_container_status_last_terminated_timestamp < 600
        labels: {severity: warning}
        annotations:
          summary: "Pod {{ $labels.namespace }}/{{ $labels.pod }} had a container killed for lack of memory"

    - name: jobs
      rules:
      - alert: JobFailed
        expr: |
          kube_job_failed{condition="true"} == 1
          unless on (namespace, job_name) kube_job_owner{owner_kind="CronJob"}
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.namespace }}/{{ $labels.job_name }} has failed"
      # When each CronJob's latest failed Job was created.
      - record: cronjob:last_failed_run:time
        expr: |
          max by (namespace, cronjob) (
            (kube_job_created and on (namespace, job_name) kube_job_failed{condition="true"} == 1)
            * on (namespace, job_name) group_left (cronjob)
            label_replace(kube_job_owner{owner_kind="CronJob"}, "cronjob", "$1", "owner_name", "(.+)")
          )
      - alert: CronJobFailed
        expr: |
          cronjob:last_failed_run:time
          unless on (namespace, cronjob) (kube_cronjob_status_last_successful_time > on (namespace, cronjob) cronjob:last_failed_run:time)
        labels: {severity: critical}
        annotations:
          summary: "CronJob {{ $labels.namespace }}/{{ $labels.cronjob }} has failed, and has not succeeded since"
      # Also for a Job that hangs, or whose failure was not kept.
      - alert: CronJobNotSucceeding
        expr: |
          kube_cronjob_status_last_schedule_time
          unless (kube_cronjob_status_last_successful_time >= kube_cronjob_status_last_schedule_time)
          unless (time() - kube_cronjob_status_last_successful_time < 3600)
        for: 3h
        labels: {severity: critical}
        annotations:
          summary: "CronJob {{ $labels.namespace }}/{{ $labels.cronjob }} has had no success for hours after it was due"
      - alert: CronJobNotScheduled
        expr: time() - kube_cronjob_next_schedule_time > 3600
        labels: {severity: warning}
        annotations:
          summary: "CronJob {{ $labels.namespace }}/{{ $labels.cronjob }} is over an hour late"

    - name: storage
      rules:
      - alert: ClaimUnreachable
        expr: podherd_claim_reachable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} is lost, or its disk does not answer"
      - alert: ClaimDiskFilling
        expr: |
          kubelet_volume_stats_available_bytes / kubelet_volume_stats_capacity_bytes < 0.15
          or kubelet_volume_stats_inodes_free / kubelet_volume_stats_inodes < 0.15
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} is on a disk with under 15% free"
      # Nothing else holds a claim to its size.
      - alert: ClaimOverRequest
        expr: |
          kubelet_volume_stats_used_bytes
          > on (namespace, persistentvolumeclaim) kube_persistentvolumeclaim_resource_requests_storage_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} holds more than it asked for"

    - name: resources
      rules:
      - alert: MemoryNearLimit
        expr: container_memory_working_set_bytes / (container_spec_memory_limit_bytes > 0) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pod {{ $labels.namespace }}/{{ $labels.pod }} has a container above 90% of its memory limit"
      - alert: CPUThrottled
        expr: |
          rate(container_cpu_cfs_throttled_periods_total{container!=""}[5m])
          / rate(container_cpu_cfs_periods_total[5m]) > 0.5
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Pod {{ $labels.namespace }}/{{ $labels.pod }} has a container at its CPU limit most of the time"

    - name: node
      rules:
      - alert: NodeNotReady
        expr: kube_node_status_condition{condition="Ready",status="true"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "containerd does not answer on {{ $labels.node }}"
      - alert: NodeProblem
        expr: kube_node_status_condition{condition!="Ready",status="true"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has the condition {{ $labels.condition }}"
      - alert: NodeStallsOnMemory
        expr: rate(container_pressure_memory_stalled_seconds_total{id="/"}[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The machine spends over 10% of its time waiting for memory"
      - alert: TargetDown
        expr: up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} of the job {{ $labels.job }} cannot be scraped"
