package manifest

import (
	"strings"
	"testing"
)

const volume = "\n  volumes: [{name: data}]"

// rules are lines to add to web, each of which breaks one rule.
var rules = []struct{ text, want string }{
	{"  hostname: a.b", `spec.hostname: "a.b" is not valid`},
	{"  restartPolicy: always", `did you mean "Always"?`},
	{"  activeDeadlineSeconds: 0", "activeDeadlineSeconds: must be from 1 to 2147483647"},
	{"  terminationGracePeriodSeconds: 99999999999", "terminationGracePeriodSeconds: must be from 0"},
	{"  os: {name: windows}", "must be linux"},
	{"  initContainers: [{name: web, image: a}]", `:7: spec.containers[0].name: "web" is already used by spec.initContainers[0].name on line 9`},
	{"  - {name: Web, image: a}", `containers[1].name: "Web" is not valid`},
	{"  - {name: b}", ":9: spec.containers[1].image: is required"},
	{"  - {name: b, image: 'a '}", "white space"},
	{"  - {name: b, image: 'https://example.com/a'}", "is not an image name"},
	{"    imagePullPolicy: Sometimes", "must be one of Always, IfNotPresent, Never"},
	{`    args: ["a\0"]`, "NUL"},

	{"    livenessProbe: {periodSeconds: 1}", "livenessProbe: needs one of exec, httpGet, tcpSocket, grpc"},
	{"    livenessProbe: {exec: {command: [a]}, grpc: {port: 1}}", "grpc: cannot be used together with exec"},
	{"    livenessProbe: {exec: {}}", "exec.command: is required"},
	{"    livenessProbe: {httpGet: {port: 80, scheme: https}}", `did you mean "HTTPS"?`},
	{"    livenessProbe: {httpGet: {port: '80'}}", "remove the quotes"},
	{"    livenessProbe: {httpGet: {path: /}}", "port: must be from 1 to 65535"},
	{"    livenessProbe: {httpGet: {port: 80, httpHeaders: [{name: 'a b'}]}}", `httpHeaders[0].name: "a b" is not valid`},
	{"    livenessProbe: {grpc: {port: http}}", "must be a whole number"},
	{"    livenessProbe: {grpc: {port: 1}, timeoutSeconds: -1}", "timeoutSeconds: cannot be negative"},
	{"    startupProbe: {grpc: {port: 1}, successThreshold: 2}", "successThreshold: must be 1"},
	{"    startupProbe: {grpc: {port: 1}, terminationGracePeriodSeconds: 0}", "must be from 1"},
	{"    readinessProbe: {grpc: {port: 1}, terminationGracePeriodSeconds: 5}", "may not be set for a readiness probe"},
	{"  initContainers: [{name: a, image: a, startupProbe: {grpc: {port: 1}}}]", "startupProbe: " + onlySidecars},
	{"  initContainers: [{name: a, image: a, lifecycle: {preStop: {sleep: {}}}}]", "lifecycle: " + onlySidecars},
	{"    lifecycle: {preStop: {}}", "preStop: needs one of"},
	{"    lifecycle: {postStart: {sleep: {seconds: 31}}}", "terminationGracePeriodSeconds (30), not 31"},
	{"    lifecycle: {stopSignal: SIGQUIT}", `needs "os: {name: linux}"`},
	{"    lifecycle: {stopSignal: QUIT}", "is not a signal name"},

	{"    ports: [{containerPort: 65536}]", "containerPort: must be from 1 to 65535"},
	{"    ports: [{containerPort: 1, protocol: tcp}]", `did you mean "TCP"?`},
	{"    ports: [{containerPort: 1, name: a--b}]", `"a--b" is not valid`},
	{"    ports: [{containerPort: 1, name: a}, {containerPort: 2, name: a}]", `ports[1].name: "a" is already used`},
	{"    ports: [{containerPort: 1, hostPort: 8}]\n  - {name: b, image: b, ports: [{containerPort: 2, hostPort: 8}]}", `":8/TCP" is already used`},
	{"    ports: [{containerPort: 1, hostPort: 2}]\n  hostNetwork: true", "must equal containerPort"},

	{"  volumes: [{name: a}, {name: a}]", `volumes[1].name: "a" is already used`},
	{"  volumes: [{name: a, emptyDir: {}, hostPath: {path: /a}}]", "cannot be used together"},
	{"  volumes: [{name: a, hostPath: {path: /a/../b}}]", `no ".."`},
	{"  volumes: [{name: a, hostPath: {path: data}}]", `must begin with "/"`},
	{"  volumes: [{name: a, hostPath: {path: /a, type: Folder}}]", "type: must be one of"},
	{"  volumes: [{name: a, secret: {secretName: s, defaultMode: 644}}]", "needs its leading 0"},
	{"  volumes: [{name: a, configMap: {name: c, items: [{key: k, path: ..data}]}}]", `cannot begin with ".."`},
	{"  volumes: [{name: a, downwardAPI: {items: [{path: ip, fieldRef: {fieldPath: status.podIP}}]}}]", "fieldPath: must be one of"},
	{"    volumeMounts: [{name: date, mountPath: /a}]" + volume, `no volume named "date"; did you mean "data"?`},
	{"    volumeMounts: [{name: data}]" + volume, "mountPath: is required"},
	{"    volumeMounts: [{name: data, mountPath: /a}, {name: data, mountPath: /a/}]" + volume, `"/a" is already used`},
	{"    volumeMounts: [{name: data, mountPath: /a, subPath: a/../..}]" + volume, "must be a relative path"},
	{"    volumeMounts: [{name: data, mountPath: /a, subPath: a, subPathExpr: b}]" + volume, "cannot be used together with subPath"},
	{"    volumeMounts: [{name: data, mountPath: /a, mountPropagation: Bidirectional}]" + volume, "needs a privileged container"},

	{"    env: [{name: A=B}]", `"A=B" is not valid`},
	{"    env: [{name: A, valueFrom: {}}]", "valueFrom: needs one of"},
	{"    env: [{name: A, value: b, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]", "cannot be used together with value"},
	{"    env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.podIp}}}]", `did you mean "status.podIP"?`},
	{"    env: [{name: A, valueFrom: {resourceFieldRef: {resource: cpu}}}]", "resource: must be one of"},
	{"    env: [{name: A, valueFrom: {secretKeyRef: {name: s}}}]", "secretKeyRef.key: is required"},
	{"    envFrom: [{prefix: A}]", "needs one of configMapRef, secretRef"},

	{"    resources: {requests: {cpu: 2}, limits: {cpu: 500m}}", "requests[cpu]: 2 is more than the limit of 500m"},
	{"    resources: {limits: {memroy: 1Gi}}", `did you mean "memory"?`},
	{"  dnsPolicy: None", "None needs at least one"},
	{"  dnsConfig: {nameservers: [192.0.2.1, 192.0.2.2, 192.0.2.3, 192.0.2.4]}", "at most 3 entries"},
	{"  dnsConfig: {searches: [" + strings.Repeat("a, ", 33) + "]}", "at most 32 entries"},
	{"  hostAliases: [{ip: db}]", "is not an IP address"},
	{"    securityContext: {privileged: true, allowPrivilegeEscalation: false}", "cannot be false in a privileged container"},
	{"    securityContext: {capabilities: {add: [CAP_SYS_ADMIN]}, allowPrivilegeEscalation: false}", "when CAP_SYS_ADMIN is added"},
	{"    securityContext: {procMount: Unmasked}", "needs hostUsers: false"},
	{"  securityContext: {seccompProfile: {type: Localhost}}", "localhostProfile: must be set"},
	{"  securityContext: {sysctls: [{name: ../a}]}", "is not a name such as"},

	{"    restartPolicy: Maybe", "must be one of Always, OnFailure, Never"},
	{"    restartPolicyRules: [{action: Restart, exitCodes: {operator: In}}]", "needs the container's own restartPolicy"},
	{"    restartPolicyRules: [{action: Restart}]", "exitCodes: is required"},
	{"    restartPolicyRules: [{exitCodes: {operator: In}}]", "action: is required"},
	{"    restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [" + strings.Repeat("1,", 256) + "]}}]", "at most 255 values"},
}

func TestValidation(t *testing.T) {
	check := func(text, want string) {
		t.Helper()
		if got := joined(Parse("web.yaml", []byte(text)).Errors); !strings.Contains(got, want) {
			t.Errorf("%s\ngot  %s\nwant %s", strings.TrimPrefix(text, web), got, want)
		}
	}
	for _, c := range rules {
		check(web+c.text+"\n", c.want)
	}
	check(edit("name: web", "name: ../web"), `:4: metadata.name: "../web" is not valid`)
	check(edit("name: web", "generateName: web-"), "needs a fixed name")
	check(edit("spec:", "  namespace: a.b\nspec:"), `metadata.namespace: "a.b" is not valid`)
	check(edit("spec:", "  labels: {example.com/app: a b}\nspec:"), `:5: metadata.labels[example.com/app]: "a b" is not valid`)
	check(web[:strings.Index(web, "spec:")], "needs at least one container")
}
