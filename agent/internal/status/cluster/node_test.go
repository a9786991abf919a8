package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/rest"

	"podherd/internal/apiserver"
)

// nodeWorld is an API server with one Node and its Lease. Its complaints are the warnings in the log.
type nodeWorld struct {
	*podWorld
	self, node  *v1.Node
	lease       *coordinationv1.Lease
	renewals    int
	refuseLease bool
}

func nodeStory(t *testing.T, tell func(*nodeWorld)) {
	synctest.Test(t, func(t *testing.T) {
		w := &nodeWorld{podWorld: &podWorld{t: t, changed: make(chan struct{})}, self: nodeWithStatus(t, `{capacity: {cpu: 2}, allocatable: {cpu: 2},
			conditions: [{type: DiskPressure, status: "True", message: 1Gi left}, {type: Ready, status: "True"}]}`)}
		w.self.Name, w.self.Labels = "box", map[string]string{v1.LabelOSStable: "linux", v1.LabelArchStable: "arm64", "disk": "ssd"}
		client, err := apiserver.New(&rest.Config{Host: "http://api.invalid", Transport: w})
		w.must(err)
		go NewNode(NodeConfig{
			Client: client, Name: "box", Changed: func() {}, Logger: slog.New(slog.NewJSONHandler(w, nil)),
			Describe: func(context.Context) (self *v1.Node) { w.locked(func() { self = w.self.DeepCopy() }); return self },
		}).Run(t.Context())
		time.Sleep(5 * time.Second)
		w.want(&w.writes, "create node", "create lease")
		tell(w)
	})
}

func (w *nodeWorld) Write(line []byte) (int, error) {
	var record struct{ Msg string }
	err := json.Unmarshal(line, &record)
	what, _, _ := strings.Cut(record.Msg, ";")
	w.locked(func() { w.complaints = append(w.complaints, what) })
	return len(line), err
}

// wantRenewals counts those of the next 30 seconds.
func (w *nodeWorld) wantRenewals(want int) {
	w.t.Helper()
	w.then(func() { w.renewals = 0 })
	w.locked(func() {
		if w.renewals != want {
			w.t.Errorf("the Lease was renewed %d times, want %d", w.renewals, want)
		}
	})
}

// publishNode needs the lock.
func (w *nodeWorld) publishNode(what string) *v1.Node {
	w.node.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}
	w.announce("nodes", what, w.node)
	return w.node
}

func (w *nodeWorld) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Query().Has("watch") {
		return w.podWorld.RoundTrip(r)
	}
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.away {
		return nil, errors.New("no route")
	}
	var answer any
	code := http.StatusOK
	if strings.Contains(r.URL.Path, "/leases") {
		answer, code = w.serveLease(r.Method, body)
	} else {
		answer = w.serveNode(r.Method, body)
	}
	text, err := json.Marshal(answer)
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(text))}, err
}

func (w *nodeWorld) serveLease(method string, body []byte) (*coordinationv1.Lease, int) {
	switch {
	case w.refuseLease:
		return nil, http.StatusForbidden
	case w.lease == nil && method != http.MethodPost:
		return nil, http.StatusNotFound
	case method == http.MethodPost:
		w.writes = append(w.writes, "create lease")
		fallthrough
	case method == http.MethodPut:
		w.lease = &coordinationv1.Lease{TypeMeta: metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"}}
		w.decode(body, w.lease)
		w.renewals++
	}
	return w.lease, http.StatusOK
}

func (w *nodeWorld) serveNode(method string, body []byte) any {
	switch method {
	case http.MethodPost:
		w.node, w.writes = &v1.Node{}, append(w.writes, "create node")
		w.decode(body, w.node)
		return w.publishNode("ADDED")
	case http.MethodPatch:
		old, err := json.Marshal(w.node)
		merged, patchErr := strategicpatch.StrategicMergePatch(old, body, w.node)
		w.node = &v1.Node{}
		w.must(errors.Join(err, patchErr, json.Unmarshal(merged, w.node)))
		w.writes = append(w.writes, fmt.Sprintf("Ready=%s, %s", nodeCondition(w.node, v1.NodeReady).Status, nodeCondition(w.node, v1.NodeDiskPressure).Message))
		return w.publishNode("MODIFIED")
	}
	return v1.NodeList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}, ListMeta: metav1.ListMeta{ResourceVersion: "0"}}
}

func TestASteadyNodeIsWrittenEveryFiveMinutes(t *testing.T) {
	nodeStory(t, func(w *nodeWorld) {
		w.then(func() { w.self.Status.Conditions[0].Message = "2Gi left" })
		w.then(func() { w.node.Status.NodeInfo.Swap = &v1.NodeSwapStatus{}; w.publishNode("MODIFIED") })
		w.wantRenewals(3)
		w.want(&w.writes)
		time.Sleep(heartbeatPeriod)
		w.want(&w.writes, "Ready=True, 2Gi left")
		w.then(func() { w.self.Status.Conditions[1].Status = v1.ConditionFalse })
		w.want(&w.writes, "Ready=False, 2Gi left")
	})
}

func TestANodeComesBackAfterAnOutage(t *testing.T) {
	nodeStory(t, func(w *nodeWorld) {
		w.then(func() { w.setAway(true) })
		w.then(func() {
			w.lease, w.node.Status.Conditions[1].Status = nil, v1.ConditionUnknown
			w.publishNode("MODIFIED")
		})
		w.then(func() { w.setAway(false) })
		w.locked(func() {
			if ready := nodeCondition(w.node, v1.NodeReady).Status; ready != v1.ConditionTrue || w.lease == nil {
				t.Errorf("Ready is %s, and the Lease %v", ready, w.lease)
			}
		})
		w.wantRenewals(3)
	})
}

func TestOnlyThePlatformsLabelsArePutBack(t *testing.T) {
	nodeStory(t, func(w *nodeWorld) {
		w.then(func() {
			w.node.Labels = map[string]string{v1.LabelArchStable: "other", "rack": "a"}
			w.publishNode("MODIFIED")
		})
		w.locked(func() {
			if got := fmt.Sprint(w.node.Labels); got != "map[kubernetes.io/arch:arm64 kubernetes.io/os:linux rack:a]" || len(w.writes) != 1 {
				t.Errorf("the labels are %s, after %q", got, w.writes)
			}
		})
	})
}

func TestARefusedLeaseIsReportedOnce(t *testing.T) {
	nodeStory(t, func(w *nodeWorld) {
		for range 2 {
			w.then(func() { w.refuseLease = true })
			w.then(func() { w.refuseLease = false })
			w.want(&w.complaints, "cannot renew the Node's Lease")
		}
	})
}

func TestADeletedNodeStaysDeleted(t *testing.T) {
	nodeStory(t, func(w *nodeWorld) {
		w.then(func() { w.publishNode("DELETED") })
		time.Sleep(2 * heartbeatPeriod)
		w.wantRenewals(0)
		w.want(&w.writes)
		w.want(&w.complaints, "cannot write the Node")
	})
}
