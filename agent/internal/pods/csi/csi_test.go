package csi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"podherd/agent/internal/node/plugins"
	"podherd/agent/internal/state"
	"podherd/runtime"
)

func fromYAML[T any](t *testing.T, text string) (object T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestWhatAClaimAsksOfTheNode(t *testing.T) {
	const (
		small  = "status: {capacity: {storage: 1}, allocatedResources: {storage: 2}, allocatedResourceStatuses: {storage: "
		grown  = "status: {capacity: {storage: 2}, allocatedResources: {storage: 2}}"
		shared = "spec: {accessModes: [ReadWriteMany]}, " + grown
	)
	for _, c := range []struct {
		claim   string
		atMount bool
		want    string
	}{
		{small + "NodeResizePending}}", true, "call"},
		{small + "NodeResizeInProgress}}", false, "call"},
		{small + "ControllerResizeInProgress}}", false, "wait"},
		{small + "NodeResizeInfeasible}}", true, "wait"},
		{"status: {capacity: {storage: 1}}", true, "call"},
		{grown, false, "nothing"},
		{shared, false, "call"},
		{shared, true, "nothing"},
		{"metadata: {annotations: {" + noNodeExpansion + ": x}}, " + shared, false, "nothing"},
	} {
		e, got := expansionOf(fromYAML[*v1.PersistentVolumeClaim](t, "{"+c.claim+"}"), resource.MustParse("2"), c.atMount), "wait"
		if e.due {
			got = "call"
		} else if e.settled {
			got = "nothing"
		}
		if got != c.want || e.size.Value() != 2 {
			t.Errorf("%s, at mount %v: got %s for %v, want %s", c.claim, c.atMount, got, &e.size, c.want)
		}
	}
}

func TestWhoAppliesFSGroup(t *testing.T) {
	for _, c := range []struct {
		policy, volume string
		readOnly, want bool
	}{
		{"", "{accessModes: [ReadWriteOncePod], csi: {fsType: ext4}}", false, true},
		{"", "{accessModes: [ReadWriteMany], csi: {fsType: ext4}}", false, false},
		{"", "{accessModes: [ReadWriteOnce], csi: {}}", false, false},
		{"File", "{accessModes: [ReadWriteMany], csi: {}}", false, true},
		{"File", "{accessModes: [ReadWriteOnce], csi: {fsType: ext4}}", true, false},
		{"None", "{accessModes: [ReadWriteOnce], csi: {fsType: ext4}}", false, false},
	} {
		o := objects{driver: storagev1.CSIDriverSpec{FSGroupPolicy: new(storagev1.FSGroupPolicy(c.policy))}, volume: fromYAML[v1.PersistentVolumeSpec](t, c.volume)}
		if got := o.nodeAppliesFSGroup(capabilities{}, request{ReadOnly: c.readOnly}); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAClaimNamedTwiceIsWritableIfEitherIs(t *testing.T) {
	pod := fromYAML[*v1.Pod](t, `spec: {volumes: [{name: a, persistentVolumeClaim: {claimName: c, readOnly: true}}, {name: b, persistentVolumeClaim: {claimName: c}}]}`)
	_, r := requestOf("/root", pod, pod.Spec.Volumes[0], runtime.ClaimedVolume{Name: "pv", Volume: fromYAML[v1.PersistentVolumeSpec](t, "csi: {}")})
	if got := fmt.Sprint(r.Names, r.ReadOnly); got != "[a b] false" {
		t.Errorf("got %s", got)
	}
}

func TestTwoVolumesOfAPodCannotShareAFolder(t *testing.T) {
	v, err := Open(Config{Root: t.TempDir(), Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	pod := fromYAML[*v1.Pod](t, `spec: {volumes: [{name: data, csi: {driver: a}}, {name: b, persistentVolumeClaim: {claimName: c}}]}`)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, _ = v.Publish(ctx, pod, pod.Spec.Volumes[0], runtime.ClaimedVolume{}) // nothing runs, so it only asks
	_, err = v.Publish(ctx, pod, pod.Spec.Volumes[1], runtime.ClaimedVolume{Name: "data", Volume: fromYAML[v1.PersistentVolumeSpec](t, "csi: {driver: a}")})
	if !strings.Contains(fmt.Sprint(err), "rename the inline one") {
		t.Errorf("got %v", err)
	}
}

func TestDriversThatAreRefused(t *testing.T) {
	d := newDrivers(Config{Node: func() *v1.Node { return fromYAML[*v1.Node](t, "metadata: {labels: {rack: a}}") }}, nil)
	for want, plugin := range map[string]plugins.Plugin{
		"must be a domain name": {Name: "../up", Versions: []string{"1.0.0"}},
		"podherd needs 1.x":     {Name: "old.example.com", Versions: []string{"0.3.0", "10.0.0"}},
	} {
		if _, err := d.Register(t.Context(), plugin); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%+v: got %v", plugin, err)
		}
	}
	err := d.label(t.Context(), &driver{entry: storagev1.CSINodeDriver{TopologyKeys: []string{"rack"}}, topology: map[string]string{"rack": "b"}})
	if !isRefusal(err) {
		t.Errorf("another value for a label: got %v", err)
	}
}

func TestADamagedRecordIsSetAsideAndANewerOneStopsTheAgent(t *testing.T) {
	cfg := Config{Root: t.TempDir(), Dir: t.TempDir(), Logger: slog.New(slog.DiscardHandler)}
	open := func(text string) error {
		if err := os.WriteFile(cfg.Dir+"/a.json", []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Open(cfg)
		return err
	}
	for _, text := range []string{"{", `{"format": 1, "targets": [{}]}`} {
		err := open(text)
		if aside, _ := os.ReadFile(cfg.Dir + "/a.json.damaged"); err != nil || string(aside) != text {
			t.Errorf("%s: got %v, and set aside %q", text, err, aside)
		}
	}
	if err := open(`{"format": 99}`); !errors.Is(err, state.ErrNewer) {
		t.Errorf("got %v", err)
	}
}
