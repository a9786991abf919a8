package csi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"podherd/internal/apiserver"
	"podherd/internal/sorting"
)

const (
	nodeIDAnnotation = "csi.volume.kubernetes.io/nodeid"
	// returnTime is how long a driver that an earlier agent listed has to register again.
	returnTime = 30 * time.Second
	// refusalPause is the wait after the API server has refused a write.
	refusalPause = time.Minute
)

var errCollision = errors.New("detected topology value collision")

func isRefusal(err error) bool {
	return errors.Is(err, errCollision) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err)
}

// announce keeps the CSINode and the Node's annotation and labels up to date, until ctx ends.
func (d *Drivers) announce(ctx context.Context) {
	var again <-chan time.Time
	var returnBy time.Time
	for delay, reported := apiserver.Backoff(), ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-d.woken:
		case <-again:
		}
		node := d.cfg.Node()
		if again = nil; node == nil {
			continue
		} else if returnBy.IsZero() {
			returnBy = time.Now().Add(returnTime)
		}
		switch expected, err := d.write(ctx, node, time.Now().Before(returnBy)); {
		case isRefusal(err):
			if again = time.After(refusalPause); err.Error() != reported {
				reported = err.Error()
				d.cfg.WarnNode("CSINodeNotWritten", "The cluster may not know of this node's CSI drivers: "+reported)
			}
		case err != nil:
			again = time.After(delay())
		case expected:
			again = time.After(time.Until(returnBy))
		default:
			delay, reported = apiserver.Backoff(), ""
		}
	}
}

// write reports whether it has kept the entry of a driver that is expected back.
func (d *Drivers) write(ctx context.Context, node *v1.Node, expectDrivers bool) (expected bool, err error) {
	api := d.cfg.Client.CSINodes()
	owners := []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
	has, err := api.Get(ctx, node.Name)
	if apierrors.IsNotFound(err) {
		has, err = api.Create(ctx, &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node.Name, OwnerReferences: owners}})
	}
	if err != nil {
		return false, err
	}
	d.mu.Lock()
	known := slices.Sorted(maps.Keys(d.byName))
	d.mu.Unlock()
	wanted := slices.DeleteFunc(slices.Clone(has.Spec.Drivers), func(e storagev1.CSINodeDriver) bool { return !expectDrivers || slices.Contains(known, e.Name) })
	expected = len(wanted) > 0
	var unlabelled error
	for _, name := range known {
		if registered := d.named(name); registered == nil {
			continue
		} else if err := d.label(ctx, registered); err == nil {
			wanted = append(wanted, registered.entry)
		} else if unlabelled = fmt.Errorf("CSI driver %q: %w", name, err); !isRefusal(err) {
			return expected, unlabelled
		}
	}
	sorting.Sort(wanted, func(a, b storagev1.CSINodeDriver) int { return cmp.Compare(a.Name, b.Name) })

	same := equality.Semantic.DeepEqual
	if ids := nodeIDs(wanted); !same(ids, nodeIDs(has.Spec.Drivers)) || ptr.Deref(ids, "") != node.Annotations[nodeIDAnnotation] {
		if err := d.patchNode(ctx, "annotations", map[string]*string{nodeIDAnnotation: ids}); err != nil {
			return expected, err
		}
	}
	// An entry cannot be changed, so one that differs goes first.
	staying := slices.DeleteFunc(slices.Clone(wanted), func(e storagev1.CSINodeDriver) bool {
		return slices.ContainsFunc(has.Spec.Drivers, func(old storagev1.CSINodeDriver) bool { return old.Name == e.Name && !same(old, e) })
	})
	for _, entries := range [][]storagev1.CSINodeDriver{staying, wanted} {
		if !same(has.Spec.Drivers, entries) || !same(has.OwnerReferences, owners) {
			has.Spec.Drivers, has.OwnerReferences = entries, owners
			if has, err = api.Update(ctx, has); err != nil {
				return expected, err
			}
		}
	}
	return expected, unlabelled
}

// nodeIDs is the value of the Node's annotation, or nil for none.
func nodeIDs(entries []storagev1.CSINodeDriver) *string {
	if len(entries) == 0 {
		return nil
	}
	ids := map[string]string{}
	for _, e := range entries {
		ids[e.Name] = e.NodeID
	}
	text, _ := json.Marshal(ids) // strings always can be
	return new(string(text))
}

// label gives the Node a driver's topology. The labels outlast the driver, since volumes are bound to them.
func (d *Drivers) label(ctx context.Context, registered *driver) error {
	node, missing := d.cfg.Node(), map[string]*string{}
	if node == nil {
		return errors.New("the Node is not known yet")
	}
	for _, key := range registered.entry.TopologyKeys {
		want := registered.topology[key]
		if has, set := node.Labels[key]; !set {
			missing[key] = &want
		} else if has != want {
			return fmt.Errorf("%w: it reports %s=%s, but the Node's label is %s", errCollision, key, want, has)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return d.patchNode(ctx, "labels", missing)
}

func (d *Drivers) patchNode(ctx context.Context, field string, values map[string]*string) error {
	patch, err := json.Marshal(map[string]map[string]map[string]*string{"metadata": {field: values}})
	if err == nil {
		_, err = d.cfg.Client.Nodes().Patch(ctx, d.cfg.NodeName, patch)
	}
	return err
}
