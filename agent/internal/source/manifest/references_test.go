package manifest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func flowObject(apiVersion, kind, name, rest string) string {
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: %s}\n%s\n", apiVersion, kind, name, rest)
}

func TestReferences(t *testing.T) {
	const template = "spec:\n  selector: {matchLabels: {app: db}}\n  template:\n    metadata: {labels: {app: db}}\n    spec:\n" +
		"      containers: [{name: a, image: a, ports: [{name: sql, containerPort: 5432}]}]\n"
	const claimSpec = "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}"
	service := func(name, spec string) string { return flowObject("v1", "Service", name, "spec: {"+spec+"}") }
	others := flowObject("v1", "ConfigMap", "settings", "data: {colour: red}\nbinaryData: {logo: YQ==}") +
		flowObject("v1", "Secret", "token", "stringData: {password: a}") +
		flowObject("v1", "Secret", "far, namespace: shop", "") +
		flowObject("v1", "PersistentVolumeClaim", "data", "spec: {"+claimSpec+"}") +
		flowObject("apps/v1", "StatefulSet", "db", template+"  volumeClaimTemplates: [{metadata: {name: disk}, spec: {"+claimSpec+"}}]") +
		service("front", "type: NodePort, clusterIP: 10.96.0.5, selector: {app: db}, ports: [{port: 80, targetPort: sql, nodePort: 30080}]")
	for _, c := range []struct{ text, want string }{
		{web + "  volumes: [{name: a, persistentVolumeClaim: {claimName: date}}]", `b.yaml:9: spec.volumes[0].persistentVolumeClaim.claimName: PersistentVolumeClaim "date" is in none of these files; without it, the pod will not start; did you mean "data"?`},
		{web + "  volumes: [{name: a, persistentVolumeClaim: {claimName: data}}, {name: b, persistentVolumeClaim: {claimName: disk-db-0}}]", ""},
		{web + "  volumes: [{name: a, persistentVolumeClaim: {claimName: disk-db-1}}]", `"disk-db-1" is in none`},
		{web + "  volumes: [{name: a, configMap: {name: token}}]", "there is a Secret of that name"},
		{web + "  volumes: [{name: a, secret: {secretName: far}}]", "is in namespace shop"},
		{web + "  volumes: [{name: a, secret: {secretName: broken}}]", ""},
		{web + "  volumes: [{name: a, secret: {secretName: gone, optional: true}}, {name: b, secret: {secretName: token, optional: true, items: [{key: k, path: k}]}}]", ""},
		{web + "  volumes:\n  - name: a\n    configMap:\n      name: settings\n      items:\n      - {key: logo, path: a}\n      - {key: size, path: b}", `:15: spec.volumes[0].configMap.items[1].key: ConfigMap "settings" has no key "size", so the pod will not start; it has colour, logo`},
		{web + "  volumes: [{name: a, projected: {sources: [{secret: {name: token, items: [{key: pasword, path: a}]}}]}}]", `sources[0].secret.items[0].key: Secret "token" has no key "pasword", so the pod will not start; did you mean "password"?`},
		{web + "    env:\n    - name: A\n      valueFrom:\n        secretKeyRef:\n          name: token\n          key: user", `:14: spec.containers[0].env[0].valueFrom.secretKeyRef.key: Secret "token" has no key "user"`},
		{web + "    env: [{name: A, valueFrom: {configMapKeyRef: {name: gone, key: a}}}]", `configMapKeyRef.name: ConfigMap "gone" is in none`},
		{web + "  initContainers: [{name: a, image: a, envFrom: [{secretRef: {name: gone}}]}]", `initContainers[0].envFrom[0].secretRef.name: Secret "gone"`},
		{web + "  imagePullSecrets: [{name: ''}, {name: gone}]", `imagePullSecrets[1].name: Secret "gone"`},
		{web + "  imagePullSecrets: [{name: token}]", "has the type Opaque"},
		{web + "  priorityClassName: high", `PriorityClass "high"`},
		{web + "  priorityClassName: system-node-critical", ""},
		{web + "  runtimeClassName: kata", `RuntimeClass "kata"`},
		{web + "  subdomain: gone", `spec.subdomain: Service "gone"`},
		{web + "    ports: [{containerPort: 80, hostPort: 30080}]", "hostPort: service/default/front (a.yaml:37) also asks for the node's port 30080/TCP"},
		{web + "    ports: [{containerPort: 80, hostPort: 30080, protocol: UDP}]", ""},
		{flowObject("batch/v1", "CronJob", "c", "spec:\n  schedule: '@daily'\n  jobTemplate: {spec: {template: {spec: {restartPolicy: Never,\n    containers: [{name: a, image: a, envFrom: [{configMapRef: {name: gone}}]}]}}}}"), ":8: spec.jobTemplate.spec.template.spec.containers[0].envFrom[0]"},
		{flowObject("apps/v1", "StatefulSet", "two", template+"  serviceName: gone"), `:11: spec.serviceName: Service "gone"`},
		{flowObject("apps/v1", "StatefulSet", "two", strings.ReplaceAll(template, "db", "two")+"  serviceName: front"), "does not select"},
		{flowObject("apps/v1", "StatefulSet", "two", template+"      volumes: [{name: d, secret: {secretName: gone}}]\n  volumeClaimTemplates: [{metadata: {name: d}, spec: {"+claimSpec+"}}]"), ""},
		{flowObject("apps/v1", "StatefulSet", "two", template) + flowObject("v1", "Pod", "two-0", "spec: {containers: [{name: a, image: a}]}"), "has the name of pod/default/two-0"},
		{service("s", "selector: {app: dv}, ports: [{port: 80}]"), "app=dv matches no pod in these files; without one, the Service refuses every connection; statefulset/default/db (a.yaml:29) has app=db"},
		{service("s, namespace: shop", "selector: {app: db}, ports: [{port: 80}]"), "matches, but is in namespace default"},
		{service("s", "selector: {statefulset.kubernetes.io/pod-name: db-0}, ports: [{port: 5432}]"), ""},
		{service("s", "selector: {app: db}, ports: [{port: 80, targetPort: http}]"), `has no TCP port named "http", so connections are refused; the selected pods have sql 5432/TCP`},
		{service("s", "selector: {app: db}, ports: [{port: 80, targetPort: sql, protocol: UDP}]"), `no UDP port named "sql"`},
		{service("s", "type: NodePort, selector: {app: db}, ports: [{port: 5432, nodePort: 30080}]"), "also asks for the node's port 30080/TCP"},
		{service("s", "clusterIP: 10.96.0.5, selector: {app: db}, ports: [{port: 5432}]"), "also asks for 10.96.0.5"},
		{flowObject("v1", "PersistentVolumeClaim", "c", "spec: {volumeName: gone, "+claimSpec+"}"), `spec.volumeName: PersistentVolume "gone"`},
		{flowObject("v1", "PersistentVolumeClaim", "unbound", "spec: {"+claimSpec+"}"), "stays Pending: nothing fits"},
		{flowObject("v1", "PersistentVolume", "v", "spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /a}, claimRef: {name: gone}}"), `spec.claimRef.name: PersistentVolumeClaim "gone"`},
	} {
		if errs := Parse("b.yaml", []byte(c.text)).Errors; len(errs) > 0 {
			t.Fatalf("%s\n%v", c.text, errs)
		}
		files := []File{{"a.yaml", []byte(others), true}, {"b.yaml", []byte(c.text), true}, {"c.yaml", []byte(flowObject("v1", "Secret", "broken", "dta: {}")), false}}
		results := CheckReferences(files, ReferenceOptions{WhyUnbound: func(claim *v1.PersistentVolumeClaim, _ []*v1.PersistentVolumeClaim, _ []*v1.PersistentVolume) error {
			if claim.Name == "unbound" {
				return errors.New("nothing fits")
			}
			return nil
		}})
		if got := joined(results["a.yaml"].Warnings) + joined(results["b.yaml"].Warnings); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s\ngot  %s\nwant %s", strings.TrimPrefix(c.text, web), got, c.want)
		}
	}
}
