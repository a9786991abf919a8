package cluster

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/state/offline/offlinetest"
)

func TestWhatWaitsAfterAReboot(t *testing.T) {
	volumes := fromYAML[map[string]*v1.PersistentVolume](t, `{local: {spec: {local: {path: /d}, nodeAffinity: {}}}, db-0-v: {spec: {local: {path: /d}, nodeAffinity: {}}},
		anywhere: {spec: {hostPath: {path: /d}}}, nfs: {spec: {nfs: {server: s, path: /}}}, csi: {spec: {csi: {driver: d, volumeHandle: h}, nodeAffinity: {}}}}`)
	claim := func(name string) string { return "persistentVolumeClaim: {claimName: " + name + "}" }
	for _, c := range []struct{ owner, volume, annotation, lacks, want string }{
		{"ReplicaSet", "emptyDir: {}", "", "", ""},
		{"DaemonSet", claim("anywhere"), "", "", ""},
		{"ReplicaSet", "emptyDir: {}", "false", "", `podherd/start-offline is "false"`},
		{"ReplicaSet", claim("nfs"), "", "", `"v" is a network or CSI volume`},
		{"StatefulSet", claim("csi"), "", "", `"v" is a network or CSI volume`},
		{"ReplicaSet", "nfs: {server: s, path: /}", "", "", `podherd/start-offline: "true" lifts this wait`},
		{"ReplicaSet", "csi: {driver: d}", "yes", "", "network or CSI"},
		{"ReplicaSet", claim("nfs"), "true", "", ""},
		{"Job", "emptyDir: {}", "", "", "a Job's"},
		{"Job", "emptyDir: {}", "true", "", ""},
		{"Job", "emptyDir: {}", "true", "it needs a token", "it needs a token"},
		{"StatefulSet", claim("local"), "", "", ""},
		{"StatefulSet", claim("anywhere"), "", "", "a StatefulSet's"},
		{"StatefulSet", "ephemeral: {}", "", "", "a StatefulSet's"},
		{"StatefulSet", "emptyDir: {}", "", "", "a StatefulSet's"},
	} {
		pod := fromYAML[*v1.Pod](t, fmt.Sprintf(`{metadata: {name: db-0, annotations: {podherd/start-offline: %q},
			ownerReferences: [{kind: %s, controller: true}]}, spec: {volumes: [{name: v, %s}]}}`, c.annotation, c.owner, c.volume))
		if got := mayStart(pod, situation{tried: tryTime, volumes: volumes, lacks: c.lacks}).Message; !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestSavedPodsStartAfterTheTryAndByPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := &offlinetest.Disk{}
		put(disk, servicesItem, savedServices{Namespaces: []string{"shop"}})
		o := NewObjects(t.Context(), ObjectsConfig{Disk: disk, RuleChanged: func() {}})
		var pods []*v1.Pod
		o.RestoreNode()
		o.Restore(func() {
			for priority := range 3 {
				pod := fromYAML[*v1.Pod](t, fmt.Sprintf(`{metadata: {namespace: shop, uid: "%d"}, spec: {priority: %[1]d}, status: {startTime: "2020-01-01T00:00:00Z"}}`, priority))
				o.Observe(desired.Observed{Pod: pod, Origin: desired.Cluster})
				pods = append(pods, pod)
			}
		})
		wantAfter := func(wait time.Duration, want string) {
			t.Helper()
			time.Sleep(wait)
			got := ""
			for _, pod := range pods {
				if o.Rule(pod).Message == "" {
					got += string(pod.UID)
				}
			}
			if got != want {
				t.Errorf("pods %q may start, want %q", got, want)
			}
			if _, err := o.CutOff(); (err != nil) != (want != "") {
				t.Errorf("while pods %q may start, the node is cut off by: %v", want, err)
			}
		}
		wantAfter(9*time.Second, "")
		wantAfter(time.Second, "2")
		pods[2].Status.ContainerStatuses = []v1.ContainerStatus{{State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}}}
		o.Observe(desired.Observed{Pod: pods[2], Origin: desired.Cluster})
		wantAfter(0, "12")
		wantAfter(10*time.Second, "012")
	})
}

func TestOnlyWhatAPodWouldNoticeIsWritten(t *testing.T) {
	disk := &offlinetest.Disk{}
	o := NewObjects(t.Context(), ObjectsConfig{Disk: disk, Changed: func([]types.UID, bool) {}})
	wantWrites := func(what string, want int, do func(ref reference, e *entry)) {
		before, e := disk.Writes(), newEntry()
		e.users["pod"] = true
		if do(reference{name: what}, e); disk.Writes()-before != want {
			t.Errorf("%s: %d writes, want %d", what, disk.Writes()-before, want)
		}
	}
	wantWrites("a ConfigMap's new annotations", 1, func(ref reference, e *entry) {
		for _, version := range []string{"1", "2"} {
			o.set(ref, e, &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{ResourceVersion: version, Annotations: map[string]string{"leader": version}}})
		}
	})
	for life, want := range map[time.Duration]int{time.Hour: 24, 365 * 24 * time.Hour: 1} {
		wantWrites(fmt.Sprint("a day of tokens that are good for ", life), want, func(ref reference, e *entry) {
			for hour := range 24 {
				issued := time.Now().Add(time.Duration(hour) * time.Hour)
				claims := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp": %d}`, issued.Add(life).Unix()))
				o.set(ref, e, &authenticationv1.TokenRequest{Status: authenticationv1.TokenRequestStatus{
					Token: "head." + claims + ".signature", ExpirationTimestamp: metav1.NewTime(issued.Add(time.Hour)),
				}})
			}
		})
	}
}
