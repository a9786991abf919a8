# For "promtool test rules". Each rule gets series that must raise it, and others that must not.
rule_files: [podherd.yml]
evaluation_interval: 1m
tests:
- name: ManifestRefused
  interval: 1m
  input_series:
  - {series: 'podherd_manifest_file_state{file="bad.yaml",state="Refused"}', values: '1+0x30'}
  - {series: 'podherd_manifest_file_state{file="good.yaml",state="Refused"}', values: '0+0x30'}
  alert_rule_test:
  - alertname: ManifestRefused
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: warning, file: bad.yaml, state: Refused}
      exp_annotations: {summary: "bad.yaml is refused, so nothing in it runs"}
- name: ManifestStale
  interval: 1m
  input_series:
  - {series: 'podherd_manifest_file_state{file="bad.yaml",state="Stale"}', values: '1+0x30'}
  - {series: 'podherd_manifest_file_state{file="good.yaml",state="Stale"}', values: '0+0x30'}
  alert_rule_test:
  - alertname: ManifestStale
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: warning, file: bad.yaml, state: Stale}
      exp_annotations: {summary: "bad.yaml has an edit that is not applied; its last good version runs"}
- name: ManifestPartlyApplied
  interval: 1m
  input_series:
  - {series: 'podherd_manifest_file_errors{file="bad.yaml"}', values: '1+0x30'}
  - {series: 'podherd_manifest_file_state{file="bad.yaml",state="Accepted"}', values: '1+0x30'}
  - {series: 'podherd_manifest_file_errors{file="refused.yaml"}', values: '1+0x30'}
  - {series: 'podherd_manifest_file_state{file="refused.yaml",state="Accepted"}', values: '0+0x30'}
  alert_rule_test:
  - {alertname: ManifestPartlyApplied, eval_time: 4m, exp_alerts: []}
  - alertname: ManifestPartlyApplied
    eval_time: 7m
    exp_alerts:
    - exp_labels: {severity: warning, file: bad.yaml}
      exp_annotations: {summary: "bad.yaml is applied only in part"}
- name: DeploymentReplicasMissing
  interval: 1m
  input_series:
  - {series: 'kube_deployment_status_replicas_available{namespace="shop",deployment="bad"}', values: '0+0x30'}
  - {series: 'kube_deployment_status_replicas_available{namespace="shop",deployment="good"}', values: '1+0x30'}
  - {series: 'kube_deployment_spec_replicas{namespace="shop",deployment="bad"}', values: '1+0x30'}
  - {series: 'kube_deployment_spec_replicas{namespace="shop",deployment="good"}', values: '1+0x30'}
  alert_rule_test:
  - {alertname: DeploymentReplicasMissing, eval_time: 9m, exp_alerts: []}
  - alertname: DeploymentReplicasMissing
    eval_time: 12m
    exp_alerts:
    - exp_labels: {severity: critical, namespace: shop, deployment: bad}
      exp_annotations: {summary: "Deployment shop/bad has fewer ready pods than it wants"}
- name: StatefulSetReplicasMissing
  interval: 1m
  input_series:
  - {series: 'kube_statefulset_status_replicas_ready{namespace="shop",statefulset="bad"}', values: '0+0x30'}
  - {series: 'kube_statefulset_status_replicas_ready{namespace="shop",statefulset="good"}', values: '1+0x30'}
  - {series: 'kube_statefulset_replicas{namespace="shop",statefulset="bad"}', values: '1+0x30'}
  - {series: 'kube_statefulset_replicas{namespace="shop",statefulset="good"}', values: '1+0x30'}
  alert_rule_test:
  - {alertname: StatefulSetReplicasMissing, eval_time: 9m, exp_alerts: []}
  - alertname: StatefulSetReplicasMissing
    eval_time: 12m
    exp_alerts:
    - exp_labels: {severity: critical, namespace: shop, statefulset: bad}
      exp_annotations: {summary: "StatefulSet shop/bad has fewer ready pods than it wants"}
- name: DaemonSetPodMissing
  interval: 1m
  input_series:
  - {series: 'kube_daemonset_status_number_ready{namespace="shop",daemonset="bad"}', values: '0+0x30'}
  - {series: 'kube_daemonset_status_number_ready{namespace="shop",daemonset="good"}', values: '1+0x30'}
  - {series: 'kube_daemonset_status_desired_number_scheduled{namespace="shop",daemonset="bad"}', values: '1+0x30'}
  - {series: 'kube_daemonset_status_desired_number_scheduled{namespace="shop",daemonset="good"}', values: '1+0x30'}
  alert_rule_test:
  - {alertname: DaemonSetPodMissing, eval_time: 9m, exp_alerts: []}
  - alertname: DaemonSetPodMissing
    eval_time: 12m
    exp_alerts:
    - exp_labels: {severity: critical, namespace: shop, daemonset: bad}
      exp_annotations: {summary: "DaemonSet shop/bad has fewer ready pods than it wants"}
- name: DeploymentRolloutStuck
  interval: 1m
  input_series:
  - {series: 'kube_deployment_status_condition{namespace="shop",deployment="bad",condition="Progressing",status="false"}', values: '1+0x30'}
  - {series: 'kube_deployment_status_condition{namespace="shop",deployment="good",condition="Progressing",status="false"}', values: '0+0x30'}
  alert_rule_test:
  - alertname: DeploymentRolloutStuck
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop, deployment: bad, condition: Progressing, status: "false"}
      exp_annotations: {summary: "Deployment shop/bad has passed its progress deadline"}
- name: PodCrashLooping
  interval: 1m
  input_series:
  - {series: 'kube_pod_container_status_waiting_reason{namespace="shop",pod="bad",reason="CrashLoopBackOff"}', values: '1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1'}
  - {series: 'kube_pod_container_status_waiting_reason{namespace="shop",pod="good",reason="CrashLoopBackOff"}', values: '1 stale'}
  alert_rule_test:
  - {alertname: PodCrashLooping, eval_time: 9m, exp_alerts: []}
  - alertname: PodCrashLooping
    eval_time: 12m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop, pod: bad, reason: CrashLoopBackOff}
      exp_annotations: {summary: "Pod shop/bad keeps crashing"}
- name: PodPending
  interval: 1m
  input_series:
  - {series: 'kube_pod_status_phase{namespace="shop",pod="bad",phase="Pending"}', values: '1+0x30'}
  - {series: 'kube_pod_status_phase{namespace="shop",pod="good",phase="Pending"}', values: '1 1 0+0x28'}
  alert_rule_test:
  - {alertname: PodPending, eval_time: 14m, exp_alerts: []}
  - alertname: PodPending
    eval_time: 17m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop, pod: bad, phase: Pending}
      exp_annotations: {summary: "Pod shop/bad does not start"}
- name: ContainerOOMKilled
  interval: 1m
  input_series:
  - {series: 'kube_pod_container_status_last_terminated_reason{namespace="shop",pod="bad",reason="OOMKilled"}', values: '1+0x30'}
  - {series: 'kube_pod_container_status_last_terminated_reason{namespace="shop",pod="good",reason="OOMKilled"}', values: '1+0x30'}
  - {series: 'kube_pod_container_status_last_terminated_timestamp{namespace="shop",pod="bad"}', values: '1000+0x30'}
  - {series: 'kube_pod_container_status_last_terminated_timestamp{namespace="shop",pod="good"}', values: '60+0x30'}
  alert_rule_test:
  - alertname: ContainerOOMKilled
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop, pod: bad, reason: OOMKilled}
      exp_annotations: {summary: "Pod shop/bad had a container killed for lack of memory"}
- name: JobFailed
  interval: 1m
  input_series:
  - {series: 'kube_job_failed{namespace="shop",job_name="bad",condition="true"}', values: '1+0x30'}
  - {series: 'kube_job_failed{namespace="shop",job_name="good",condition="true"}', values: '0+0x30'}
  - {series: 'kube_job_failed{namespace="shop",job_name="backup-1",condition="true"}', values: '1+0x30'}
  - {series: 'kube_job_owner{namespace="shop",job_name="backup-1",owner_kind="CronJob"}', values: '1+0x30'}
  alert_rule_test:
  - alertname: JobFailed
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop, job_name: bad, condition: "true"}
      exp_annotations: {summary: "Job shop/bad has failed"}
- name: CronJobFailed
  interval: 1m
  input_series:
  - {series: 'kube_job_failed{namespace="shop",job_name="bad-1",condition="true"}', values: '1+0x30'}
  - {series: 'kube_job_created{namespace="shop",job_name="bad-1"}', values: '20+0x30'}
  - {series: 'kube_job_owner{namespace="shop",job_name="bad-1",owner_kind="CronJob",owner_name="bad"}', values: '1+0x30'}
  - {series: 'kube_job_failed{namespace="shop",job_name="good-1",condition="true"}', values: '1+0x30'}
  - {series: 'kube_job_created{namespace="shop",job_name="good-1"}', values: '20+0x30'}
  - {series: 'kube_job_owner{namespace="shop",job_name="good-1",owner_kind="CronJob",owner_name="good"}', values: '1+0x30'}
  - {series: 'kube_job_failed{namespace="shop",job_name="never-1",condition="true"}', values: '1+0x30'}
  - {series: 'kube_job_created{namespace="shop",job_name="never-1"}', values: '20+0x30'}
  - {series: 'kube_job_owner{namespace="shop",job_name="never-1",owner_kind="CronJob",owner_name="never"}', values: '1+0x30'}
  - {series: 'kube_cronjob_status_last_successful_time{namespace="shop",cronjob="bad"}', values: '10+0x30'}
  - {series: 'kube_cronjob_status_last_successful_time{namespace="shop",cronjob="good"}', values: '30+0x30'}
  alert_rule_test:
  - alertname: CronJobFailed
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: critical, namespace: shop, cronjob: bad}
      exp_annotations: {summary: "CronJob shop/bad has failed, and has not succeeded since"}
    - exp_labels: {severity: critical, namespace: shop, cronjob: never}
      exp_annotations: {summary: "CronJob shop/never has failed, and has not succeeded since"}
- name: CronJobNotSucceeding
  interval: 1m
  input_series:
  - {series: 'kube_cronjob_status_last_schedule_time{namespace="shop",cronjob="bad"}', values: '0+0x200'}
  - {series: 'kube_cronjob_status_last_schedule_time{namespace="shop",cronjob="good"}', values: '0+0x200'}
  - {series: 'kube_cronjob_status_last_successful_time{namespace="shop",cronjob="bad"}', values: '-86400+0x200'}
  - {series: 'kube_cronjob_status_last_successful_time{namespace="shop",cronjob="good"}', values: '0+0x200'}
  - {series: 'kube_cronjob_status_last_schedule_time{namespace="shop",cronjob="busy"}', values: '0+60x200'}
  - {series: 'kube_cronjob_status_last_successful_time{namespace="shop",cronjob="busy"}', values: '-5+60x200'}
  alert_rule_test:
  - {alertname: CronJobNotSucceeding, eval_time: 179m, exp_alerts: []}
  - alertname: CronJobNotSucceeding
    eval_time: 182m
    exp_alerts:
    - exp_labels: {severity: critical, namespace: shop, cronjob: bad}
      exp_annotations: {summary: "CronJob shop/bad has had no success for hours after it was due"}
- name: CronJobNotScheduled
  interval: 1m
  input_series:
  - {series: 'kube_cronjob_next_schedule_time{namespace="shop",cronjob="bad"}', values: '60+0x70'}
  - {series: 'kube_cronjob_next_schedule_time{namespace="shop",cronjob="good"}', values: '60+60x70'}
  alert_rule_test:
  - alertname: CronJobNotScheduled
    eval_time: 65m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop, cronjob: bad}
      exp_annotations: {summary: "CronJob shop/bad is over an hour late"}
- name: ClaimUnreachable
  interval: 1m
  input_series:
  - {series: 'podherd_claim_reachable{namespace="shop",persistentvolumeclaim="bad"}', values: '0+0x30'}
  - {series: 'podherd_claim_reachable{namespace="shop",persistentvolumeclaim="good"}', values: '1+0x30'}
  alert_rule_test:
  - {alertname: ClaimUnreachable, eval_time: 1m, exp_alerts: []}
  - alertname: ClaimUnreachable
    eval_time: 4m
    exp_alerts:
    - exp_labels: {severity: critical, namespace: shop, persistentvolumeclaim: bad}
      exp_annotations: {summary: "Claim shop/bad is lost, or its disk does not answer"}
- name: ClaimDiskFilling
  interval: 1m
  input_series:
  - {series: 'kubelet_volume_stats_available_bytes{namespace="shop",persistentvolumeclaim="bad"}', values: '14+0x30'}
  - {series: 'kubelet_volume_stats_available_bytes{namespace="shop",persistentvolumeclaim="good"}', values: '16+0x30'}
  - {series: 'kubelet_volume_stats_capacity_bytes{namespace="shop",persistentvolumeclaim="bad"}', values: '100+0x30'}
  - {series: 'kubelet_volume_stats_capacity_bytes{namespace="shop",persistentvolumeclaim="good"}', values: '100+0x30'}
  - {series: 'kubelet_volume_stats_inodes_free{namespace="shop",persistentvolumeclaim="bad"}', values: '50+0x30'}
  - {series: 'kubelet_volume_stats_inodes_free{namespace="shop",persistentvolumeclaim="good"}', values: '0+0x30'}
  - {series: 'kubelet_volume_stats_inodes{namespace="shop",persistentvolumeclaim="bad"}', values: '100+0x30'}
  - {series: 'kubelet_volume_stats_inodes{namespace="shop",persistentvolumeclaim="good"}', values: '0+0x30'}
  alert_rule_test:
  - {alertname: ClaimDiskFilling, eval_time: 4m, exp_alerts: []}
  - alertname: ClaimDiskFilling
    eval_time: 7m
    exp_alerts:
    - exp_labels: {severity: critical, namespace: shop, persistentvolumeclaim: bad}
      exp_annotations: {summary: "Claim shop/bad is on a disk with under 15% free"}
- name: ClaimOverRequest
  interval: 1m
  input_series:
  - {series: 'kubelet_volume_stats_used_bytes{namespace="shop",persistentvolumeclaim="bad"}', values: '11+0x30'}
  - {series: 'kubelet_volume_stats_used_bytes{namespace="shop",persistentvolumeclaim="good"}', values: '9+0x30'}
  - {series: 'kube_persistentvolumeclaim_resource_requests_storage_bytes{namespace="shop",persistentvolumeclaim="bad"}', values: '10+0x30'}
  - {series: 'kube_persistentvolumeclaim_resource_requests_storage_bytes{namespace="shop",persistentvolumeclaim="good"}', values: '10+0x30'}
  alert_rule_test:
  - {alertname: ClaimOverRequest, eval_time: 14m, exp_alerts: []}
  - alertname: ClaimOverRequest
    eval_time: 17m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop, persistentvolumeclaim: bad}
      exp_annotations: {summary: "Claim shop/bad holds more than it asked for"}
- name: MemoryNearLimit
  interval: 1m
  input_series:
  - {series: 'container_memory_working_set_bytes{namespace="shop",pod="bad",container="app"}', values: '95+0x30'}
  - {series: 'container_memory_working_set_bytes{namespace="shop",pod="good",container="app"}', values: '95+0x30'}
  - {series: 'container_spec_memory_limit_bytes{namespace="shop",pod="bad",container="app"}', values: '100+0x30'}
  - {series: 'container_spec_memory_limit_bytes{namespace="shop",pod="good",container="app"}', values: '0+0x30'}
  alert_rule_test:
  - {alertname: MemoryNearLimit, eval_time: 9m, exp_alerts: []}
  - alertname: MemoryNearLimit
    eval_time: 12m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop, pod: bad, container: app}
      exp_annotations: {summary: "Pod shop/bad has a container above 90% of its memory limit"}
- name: CPUThrottled
  interval: 1m
  input_series:
  - {series: 'container_cpu_cfs_throttled_periods_total{namespace="shop",pod="bad",container="app"}', values: '0+400x30'}
  - {series: 'container_cpu_cfs_throttled_periods_total{namespace="shop",pod="good",container="app"}', values: '0+100x30'}
  - {series: 'container_cpu_cfs_periods_total{namespace="shop",pod="bad",container="app"}', values: '0+600x30'}
  - {series: 'container_cpu_cfs_periods_total{namespace="shop",pod="good",container="app"}', values: '0+600x30'}
  alert_rule_test:
  - {alertname: CPUThrottled, eval_time: 14m, exp_alerts: []}
  - alertname: CPUThrottled
    eval_time: 17m
    exp_alerts:
    - exp_labels: {severity: info, namespace: shop, pod: bad, container: app}
      exp_annotations: {summary: "Pod shop/bad has a container at its CPU limit most of the time"}
- name: NodeNotReady
  interval: 1m
  input_series:
  - {series: 'kube_node_status_condition{node="bad",condition="Ready",status="true"}', values: '0+0x30'}
  - {series: 'kube_node_status_condition{node="good",condition="Ready",status="true"}', values: '1+0x30'}
  alert_rule_test:
  - {alertname: NodeNotReady, eval_time: 1m, exp_alerts: []}
  - alertname: NodeNotReady
    eval_time: 4m
    exp_alerts:
    - exp_labels: {severity: critical, node: bad, condition: Ready, status: "true"}
      exp_annotations: {summary: "containerd does not answer on bad"}
- name: NodeProblem
  interval: 1m
  input_series:
  - {series: 'kube_node_status_condition{node="box",condition="DiskPressure",status="true"}', values: '1+0x30'}
  - {series: 'kube_node_status_condition{node="box",condition="MemoryPressure",status="true"}', values: '0+0x30'}
  - {series: 'kube_node_status_condition{node="box",condition="Ready",status="true"}', values: '1+0x30'}
  alert_rule_test:
  - {alertname: NodeProblem, eval_time: 0m, exp_alerts: []}
  - alertname: NodeProblem
    eval_time: 3m
    exp_alerts:
    - exp_labels: {severity: critical, node: box, condition: DiskPressure, status: "true"}
      exp_annotations: {summary: "box has the condition DiskPressure"}
- name: NodeStallsOnMemory
  interval: 1m
  input_series:
  - {series: 'container_pressure_memory_stalled_seconds_total{id="/"}', values: '0+30x30'}
  - {series: 'container_pressure_memory_stalled_seconds_total{id="/podherd/pod"}', values: '0+30x30'}
  alert_rule_test:
  - {alertname: NodeStallsOnMemory, eval_time: 4m, exp_alerts: []}
  - alertname: NodeStallsOnMemory
    eval_time: 7m
    exp_alerts:
    - exp_labels: {severity: warning, id: /}
      exp_annotations: {summary: "The machine spends over 10% of its time waiting for memory"}
- name: TargetDown
  interval: 1m
  input_series:
  - {series: 'up{job="podherd",instance="bad"}', values: '0+0x30'}
  - {series: 'up{job="pods",instance="good"}', values: '1+0x30'}
  alert_rule_test:
  - {alertname: TargetDown, eval_time: 4m, exp_alerts: []}
  - alertname: TargetDown
    eval_time: 7m
    exp_alerts:
    - exp_labels: {severity: critical, job: podherd, instance: bad}
      exp_annotations: {summary: "bad of the job podherd cannot be scraped"}
