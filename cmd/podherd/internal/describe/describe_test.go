package describe_test

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"podherd/cmd/podherd/internal/describe"
)

func TestMain(m *testing.M) {
	time.Local = time.UTC
	os.Exit(m.Run())
}

var now = time.Date(2030, 1, 2, 15, 10, 0, 0, time.UTC)

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func render(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var out strings.Builder
	if err := write(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func describePod(t *testing.T, pod string, events ...v1.Event) string {
	t.Helper()
	return render(t, func(w io.Writer) error { return describe.Pod(w, decode[v1.Pod](t, pod), events, now) })
}

// wantLines looks for whole lines, one after the other, whatever their alignment.
func wantLines(t *testing.T, got, want string) {
	t.Helper()
	squeeze := func(text string) (lines string) {
		for line := range strings.Lines(text) {
			lines += "\n" + strings.Join(strings.Fields(line), " ")
		}
		return lines + "\n"
	}
	if !strings.Contains(squeeze(got), squeeze(want)) {
		t.Errorf("no lines\n%s\nin\n%s", want, got)
	}
}

func TestPodIsLaidOutAsByKubectl(t *testing.T) {
	event := decode[v1.Event](t, `{type: Warning, reason: BackOff, message: "Back-off restarting\n", count: 3, source: {component: kubelet},
  firstTimestamp: "2030-01-02T15:05:00Z", lastTimestamp: "2030-01-02T15:09:30Z", involvedObject: {fieldPath: "spec.containers{app}"}}`)
	got := describePod(t, `
metadata:
  name: web
  namespace: shop
  labels: {tier: front, app: web}
  annotations: {podherd/source: "web.yaml:1", kubectl.kubernetes.io/last-applied-configuration: "{}"}
  ownerReferences: [{kind: ReplicaSet, name: web-1, controller: true}]
spec:
  nodeName: box
  containers: [{name: app, image: nginx}]
status:
  phase: Running
  hostIP: 192.0.2.1
  podIP: 10.86.0.2
  startTime: "2030-01-02T15:04:05Z"
  qosClass: BestEffort
  conditions: [{type: Initialized, status: "True"}, {type: Ready, status: "False", reason: ContainersNotReady}]
  containerStatuses: [{name: app, restartCount: 2, state: {waiting: {reason: CrashLoopBackOff}}}]
`, *event)
	const want = `Name:           web
Namespace:      shop
Source:         web.yaml:1
Node:           box/192.0.2.1
Start Time:     Wed, 02 Jan 2030 15:04:05 +0000
Labels:         app=web
                tier=front
Annotations:    <none>
Controlled By:  ReplicaSet/web-1
Status:         Running
IP:             10.86.0.2
Containers:
  app:
    Image:          nginx
    Port:           <none>
    Host Port:      <none>
    State:          Waiting
      Reason:       CrashLoopBackOff
    Ready:          False
    Restart Count:  2
    Environment:    <none>
    Mounts:         <none>
Conditions:
  Type         Status
  Initialized  True
  Ready        False (ContainersNotReady)
Volumes:       <none>
QoS Class:     BestEffort
Events:
  Type     Reason   Age               From     Message
  ----     ------   ----              ----     -------
  Warning  BackOff  30s (x3 over 5m)  kubelet  spec.containers{app}: Back-off restarting
`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestContainerFields(t *testing.T) {
	const timing = ", timeoutSeconds: 1, periodSeconds: 10, successThreshold: 1, failureThreshold: 3}"
	const shown = " delay=0s timeout=1s period=10s #success=1 #failure=3"
	for fields, want := range map[string]string{
		"ports: [{containerPort: 80, name: http}, {containerPort: 53, protocol: UDP}]": "Ports: 80/TCP (http), 53/UDP\nHost Port: <none>",
		"ports: [{containerPort: 80, hostPort: 8080, hostIP: 127.0.0.1}]":              "Port: 80/TCP\nHost Port: 127.0.0.1:8080/TCP -> 80",
		`command: [sh, -c], args: ["one\ntwo\n"]`:                                      "Command:\nsh\n-c\nArgs:\none\ntwo\nEnvironment: <none>",
		"resources: {limits: {memory: 64Mi, cpu: 0.5}, requests: {cpu: 100m}}":         "Limits:\ncpu: 500m\nmemory: 64Mi\nRequests:\ncpu: 100m",

		"livenessProbe: {httpGet: {path: /healthz, port: http}" + timing:   "Liveness: http-get http://:http/healthz" + shown,
		"readinessProbe: {tcpSocket: {port: 5432}" + timing:                "Readiness: tcp-socket :5432" + shown,
		"startupProbe: {exec: {command: [cat, /up]}" + timing:              "Startup: exec [cat /up]" + shown,
		"livenessProbe: {grpc: {port: 9000, service: db}" + timing:         "Liveness: grpc <pod>:9000 db" + shown,
		"lifecycle: {preStop: {sleep: {seconds: 5}}, stopSignal: SIGQUIT}": "Pre Stop: sleep 5s\nStop Signal: SIGQUIT",

		"env: [{name: B, value: b}, {name: A}]":                                             "Environment:\nB: b\nA:",
		"env: [{name: A, valueFrom: {secretKeyRef: {name: db, key: pw}}}]":                  "A: <set to the key 'pw' in secret 'db'> Optional: false",
		"env: [{name: A, valueFrom: {configMapKeyRef: {name: c, key: k, optional: true}}}]": "A: <set to the key 'k' in config map 'c'> Optional: true",
		"envFrom: [{prefix: DB_, secretRef: {name: db}}, {configMapRef: {name: c}}]":        "Environment Variables from:\ndb Secret with prefix 'DB_' Optional: false\nc ConfigMap Optional: false",

		"volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /b, readOnly: true, subPath: x}]": "Mounts:\n/a from a (rw)\n/b from b (ro,path=\"x\")",
		"volumeDevices: [{name: disk, devicePath: /dev/data}]":                                           "Devices:\n/dev/data from disk",
	} {
		wantLines(t, describePod(t, "spec: {containers: [{name: app, "+fields+"}]}"), want)
	}
}

func TestVolumes(t *testing.T) {
	for source, want := range map[string]string{
		"emptyDir: {medium: Memory, sizeLimit: 1Gi}":                          "Type: EmptyDir\nMedium: Memory\nSizeLimit: 1Gi",
		"hostPath: {path: /srv, type: Directory}":                             "Type: HostPath\nPath: /srv\nHostPathType: Directory",
		"configMap: {name: site, items: [{key: a, path: b}]}":                 "Type: ConfigMap\nName: site\nOptional: false\nItems: a -> b",
		"secret: {secretName: tls, optional: true}":                           "Type: Secret\nSecretName: tls\nOptional: true",
		"persistentVolumeClaim: {claimName: data}":                            "Type: PersistentVolumeClaim\nClaimName: data\nReadOnly: false",
		"nfs: {server: nas, path: /export, readOnly: true}":                   "Type: NFS\nServer: nas\nPath: /export\nReadOnly: true",
		"projected: {sources: [{configMap: {name: a}}, {secret: {name: b}}]}": "Type: Projected\nConfigMapName: a\nOptional: false\nSecretName: b",
		"gitRepo: {repository: r}":                                            `Source: {"gitRepo":{"repository":"r"}}`,
	} {
		wantLines(t, describePod(t, "spec: {volumes: [{name: v, "+source+"}]}"), "Volumes:\nv:\n"+want)
	}
}

func TestPodStatus(t *testing.T) {
	const deleted = `metadata: {deletionTimestamp: "2030-01-02T15:10:30Z"}` + "\n"
	for pod, want := range map[string]string{
		deleted + "status: {phase: Running}":   "Status: Terminating\nDeadline: Wed, 02 Jan 2030 15:10:30 +0000",
		deleted + "status: {phase: Succeeded}": "Status: Succeeded\nIP: <none>",

		"status: {phase: Failed, reason: Evicted, message: low on memory}": "Status: Failed\nReason: Evicted\nMessage: low on memory",

		`spec: {containers: [{name: a}, {name: b}]}
status: {containerStatuses: [{name: b, ready: true, state: {running: {}}, lastState: {terminated: {reason: OOMKilled, exitCode: 137}}}, {name: a}]}`: `b:
			Image:
			Port: <none>
			Host Port: <none>
			State: Running
			Last State: Terminated
			Reason: OOMKilled
			Exit Code: 137
			Ready: True`,

		`spec: {initContainers: [{name: i}]}
status: {initContainerStatuses: [{name: i, containerID: c1, state: {terminated: {}}}]}`: "Init Containers:\ni:\nContainer ID: c1",
	} {
		wantLines(t, describePod(t, pod), want)
	}
}

func TestWhatAContainerSaidCannotSteerTheTerminal(t *testing.T) {
	got := describePod(t, `spec: {containers: [{name: a}]}
status: {containerStatuses: [{name: a, state: {terminated: {message: "\e[2J\tx\nStatus: Running"}}}]}`, v1.Event{Message: "\xff\r\nStatus: Running"})
	if strings.ContainsAny(got, "\x1b\t\r") || strings.Contains(got, "\nStatus: Running") || !strings.Contains(got, `\xff\r\nStatus: Running`) {
		t.Errorf("got\n%s", got)
	}
	wantLines(t, got, `Message: \x1b[2J\tx`+"\nStatus: Running")
}

func TestServiceShowsEachPortWithItsOwnEndpoints(t *testing.T) {
	service := decode[v1.Service](t, `
spec:
  type: NodePort
  clusterIP: 10.96.0.7
  selector: {tier: front, app: web}
  sessionAffinity: None
  ports: [{name: http, port: 80, targetPort: web, nodePort: 30080, protocol: TCP}, {name: dns, port: 53, targetPort: 53, protocol: UDP}]
status: {conditions: [{message: port 30080 is taken}]}`)
	slice := decode[discovery.EndpointSlice](t, `
addressType: IPv4
ports: [{name: http, port: 8080, protocol: TCP}]
endpoints:
- {addresses: [10.86.0.2], conditions: {ready: true}, targetRef: {name: a}}
- {addresses: [10.86.0.3], conditions: {ready: false}, targetRef: {name: b}}
- {addresses: [10.86.0.4], conditions: {ready: false, terminating: true}}`)
	wantLines(t, render(t, func(w io.Writer) error {
		return describe.Service(w, service, []discovery.EndpointSlice{*slice}, nil, now)
	}), `Selector: app=web,tier=front
		Type: NodePort
		IP: 10.96.0.7
		Port: http 80/TCP
		TargetPort: web/TCP
		NodePort: http 30080/TCP
		Endpoints: 10.86.0.2:8080 (a, ready)
		10.86.0.3:8080 (b, not ready)
		10.86.0.4:8080 (terminating)
		Port: dns 53/UDP
		TargetPort: 53/UDP
		Endpoints: <none>
		Session Affinity: None
		Problems: port 30080 is taken
		Events: <none>`)
	wantLines(t, render(t, func(w io.Writer) error { return describe.EndpointSlice(w, slice) }), "AddressType: IPv4\nPorts: http 8080/TCP\nEndpoints: 10.86.0.2 (a, ready)")
}

func TestWorkloads(t *testing.T) {
	const template = "template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: nginx}]}}"
	const common = "selector: {matchLabels: {app: web}}, " + template
	pods := []*v1.Pod{
		decode[v1.Pod](t, "{metadata: {name: new}, status: {phase: Pending}}"),
		decode[v1.Pod](t, `{metadata: {name: old, deletionTimestamp: "2030-01-02T15:10:30Z"}, status: {phase: Running}}`),
	}
	for want, object := range map[string]metav1.Object{
		"Selector: app=web\nReplicas: 3 desired | 1 updated | 4 total | 2 available | 5 unavailable\nStrategyType: RollingUpdate\nRollingUpdateStrategy: 0 max unavailable, 25% max surge": decode[appsv1.Deployment](t, `
spec: {replicas: 3, strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}}, `+common+`}
status: {updatedReplicas: 1, replicas: 4, availableReplicas: 2, unavailableReplicas: 5}`),

		"Replicas: 1 current / 2 desired": decode[appsv1.ReplicaSet](t, "{spec: {replicas: 2, "+common+"}, status: {replicas: 1}}"),

		"Update Strategy: RollingUpdate\nPartition: 1\nVolume Claims: data (1Gi)": decode[appsv1.StatefulSet](t, `
spec: {replicas: 2, updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}, `+common+`,
  volumeClaimTemplates: [{metadata: {name: data}, spec: {resources: {requests: {storage: 1Gi}}}}]}`),

		"Node-Selector: <none>\nReplicas: 1 desired | 0 updated | 0 available": decode[appsv1.DaemonSet](t, "{spec: {"+common+"}, status: {desiredNumberScheduled: 1}}"),

		"Pods Statuses: 1 Active / 2 Succeeded / 3 Failed\nCompleted Indexes: 0,2": decode[batchv1.Job](t, `
spec: {`+template+`}
status: {active: 1, succeeded: 2, failed: 3, completedIndexes: "0,2"}`),

		"Schedule: 0 2 * * *\nConcurrency Policy: Forbid\nSuspend: False\nActive Jobs: backup-1": decode[batchv1.CronJob](t, `
spec: {schedule: 0 2 * * *, concurrencyPolicy: Forbid, suspend: false, jobTemplate: {spec: {`+template+`}}}
status: {active: [{name: backup-1}]}`),
	} {
		got := render(t, func(w io.Writer) error { return describe.Workload(w, object, pods, nil, now) })
		wantLines(t, got, want)
		wantLines(t, got, "Pod Template:\nLabels: app=web\nContainers:\napp:\nImage: nginx")
		wantLines(t, got, "Pods: new (Pending)\nold (Terminating)\nEvents: <none>")
	}
}
