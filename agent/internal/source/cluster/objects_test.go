package cluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/state/offline/offlinetest"
	"podherd/internal/apiserver"
)

// objectServer is an API server with ConfigMaps and tokens, in virtual time.
type objectServer struct {
	*Objects
	t    *testing.T
	disk offlinetest.Disk

	mu      sync.Mutex
	down    error
	hung    bool
	refusal int                       // the status of every answer, if not 0
	stored  map[string]string         // a ConfigMap's JSON, by name
	watches map[string]*io.PipeWriter // those that are open
	lists   int
	tokens  int
	told    []string
}

func withObjects(t *testing.T, story func(*objectServer)) {
	synctest.Test(t, func(t *testing.T) {
		s := &objectServer{t: t, stored: map[string]string{}, watches: map[string]*io.PipeWriter{}}
		client, err := apiserver.New(&rest.Config{Host: "http://api.invalid", Transport: s})
		if err != nil {
			t.Fatal(err)
		}
		tell := func(what string) { s.locked(func() { s.told = append(s.told, what) }) }
		s.Objects = NewObjects(t.Context(), ObjectsConfig{
			Client: client, Disk: &s.disk, RuleChanged: func() {},
			Changed: func(pods []types.UID, _ bool) { tell(fmt.Sprint(slices.Sorted(slices.Values(pods)))) },
			Warn:    func(_ *v1.Pod, reason, _ string) { tell(reason) },
		})
		s.listActedOn()
		s.setServices(nil)
		story(s)
	})
}

func (s *objectServer) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *objectServer) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	if s.hung {
		s.mu.Unlock()
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	defer s.mu.Unlock()
	if err := errors.Join(s.down, r.Context().Err()); err != nil {
		return nil, err
	}
	answer := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}}
	switch name := strings.TrimPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name="); {
	case s.refusal != 0:
		answer.StatusCode, answer.Body = s.refusal, http.NoBody
	case path.Base(r.URL.Path) == "token":
		s.tokens++
		issued := time.Now().Add(-48 * time.Hour) // by a clock that is off
		data, _ := json.Marshal(authenticationv1.TokenRequest{
			TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "TokenRequest"}, ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(issued)},
			Status: authenticationv1.TokenRequestStatus{Token: fmt.Sprint("token-", s.tokens), ExpirationTimestamp: metav1.NewTime(issued.Add(1000 * time.Second))},
		})
		answer.Body = io.NopCloser(bytes.NewReader(data))
	case r.URL.Query().Has("watch"):
		reader, writer := io.Pipe()
		answer.Body, s.watches[name] = reader, writer
		go func() {
			<-r.Context().Done()
			s.locked(func() { delete(s.watches, name) })
			_ = writer.Close()
		}()
	default:
		s.lists++
		answer.Body = io.NopCloser(strings.NewReader(`{"apiVersion": "v1", "kind": "ConfigMapList", "metadata": {"resourceVersion": "1"}, "items": [` + s.stored[name] + `]}`))
	}
	return answer, nil
}

// put also uses the value as the resource version.
func (s *objectServer) put(name, value string, immutable bool) {
	object := fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q, "resourceVersion": %q}, "data": {"key": %[2]q}, "immutable": %v}`, name, value, immutable)
	var watch *io.PipeWriter
	s.locked(func() { s.stored[name], watch = object, s.watches[name] })
	if watch != nil {
		_, _ = fmt.Fprintf(watch, `{"type": "MODIFIED", "object": %s}`, object)
	}
	synctest.Wait()
}

func fromYAML[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func (s *objectServer) run(name, volume string) *v1.Pod {
	pod := fromYAML[*v1.Pod](s.t, fmt.Sprintf("{metadata: {namespace: shop, name: %s, uid: %[1]s}, spec: {serviceAccountName: default, volumes: [%s]}}", name, volume))
	s.Observe(desired.Observed{Pod: pod, Origin: desired.Cluster})
	synctest.Wait()
	return pod
}

func (s *objectServer) finish(pod *v1.Pod) {
	pod = pod.DeepCopy()
	pod.Status.Phase = v1.PodSucceeded
	s.Observe(desired.Observed{Pod: pod, Origin: desired.Cluster})
}

func (s *objectServer) want(want string) {
	s.t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := fmt.Sprintf("%d lists, %d watches, told %v", s.lists, len(s.watches), s.told); got != want {
		s.t.Errorf("got %s, want %s", got, want)
	}
	s.told = nil
}

func (s *objectServer) wantValue(pod *v1.Pod, name, want string) {
	s.t.Helper()
	got := "absent"
	if err := s.Of(pod).Known("ConfigMap", name); err != nil {
		got = err.Error()
	} else if found := s.Of(pod).ConfigMap(pod.Namespace, name); found != nil {
		got = found.Data["key"]
	}
	if !strings.HasSuffix(got, want) {
		s.t.Errorf("%s for %s: got %q, want %q", name, pod.Name, got, want)
	}
}

func TestPodsShareAWatchWhichWakesOnlyThemAndEndsWithTheLast(t *testing.T) {
	withObjects(t, func(s *objectServer) {
		a, b, other := s.run("a", "{configMap: {name: web}}"), s.run("b", "{configMap: {name: web}}"), s.run("other", "{configMap: {name: db}}")
		s.want("2 lists, 2 watches, told [[a] [other]]")
		s.wantValue(b, "web", "absent")
		s.put("web", "new", false)
		s.want("2 lists, 2 watches, told [[a b]]")
		s.wantValue(b, "web", "new")
		s.wantValue(other, "web", "has not answered")
		s.Forget(a)
		s.want("2 lists, 2 watches, told []")
		s.finish(b)
		s.want("2 lists, 1 watches, told []")
		s.wantValue(b, "web", "new")
	})
}

func TestAnImmutableObjectIsNotWatchedAndIsReadAnewForALaterPod(t *testing.T) {
	withObjects(t, func(s *objectServer) {
		s.put("web", "first", true)
		a := s.run("a", "{configMap: {name: web}}")
		s.put("web", "second", true)
		b := s.run("b", "{configMap: {name: web}}")
		s.want("2 lists, 0 watches, told [[a] [b]]")
		s.wantValue(a, "web", "first")
		s.wantValue(b, "web", "second")
	})
}

func TestAwaitIsBoundedAndLeavesAReason(t *testing.T) {
	for _, c := range []struct {
		down   error
		hung   bool
		waits  time.Duration
		reason string
	}{
		{down: errors.New("connection refused"), reason: "connection refused"},
		{hung: true, waits: answerTimeout, reason: `configmap "web" is not known yet: the API server has not answered`},
	} {
		withObjects(t, func(s *objectServer) {
			s.down, s.hung = c.down, c.hung
			pod, began := s.run("a", "{configMap: {name: web}}"), time.Now()
			if err := errors.Join(s.Await(s.ctx, pod), s.Await(s.ctx, pod)); err != nil || time.Since(began) != c.waits {
				s.t.Errorf("waited %v, want %v: %v", time.Since(began), c.waits, err)
			}
			s.wantValue(pod, "web", c.reason)
			s.locked(func() { s.down, s.hung = nil, false })
			time.Sleep(2 * time.Minute)
			s.want("1 lists, 1 watches, told [[a]]")
		})
	}
}

func TestAStartWaitsForAnAPIServerThatHasNotSeenThePodYet(t *testing.T) {
	for _, refusal := range []int{http.StatusForbidden, http.StatusNotFound} {
		withObjects(t, func(s *objectServer) {
			s.refusal = refusal
			pod := s.run("a", "{projected: {sources: [{serviceAccountToken: {path: token, expirationSeconds: 3607}}]}}")
			s.locked(func() { s.refusal = 0 })
			waited := s.Await(s.ctx, pod)
			if got, err := s.Of(pod).Token(pod.Spec.Volumes[0].Projected.Sources[0].ServiceAccountToken); waited != nil || got != "token-1" {
				s.t.Errorf("after status %d: got %q, %v, %v", refusal, got, waited, err)
			}
		})
	}
}

func TestATokenIsRenewedOnTimeAndKeptWhileThatFails(t *testing.T) {
	withObjects(t, func(s *objectServer) {
		pod := s.run("a", "{projected: {sources: [{serviceAccountToken: {path: token, expirationSeconds: 3607}}]}}")
		wantAfter := func(wait time.Duration, want string) {
			s.t.Helper()
			time.Sleep(wait)
			synctest.Wait()
			if got, err := s.Of(pod).Token(pod.Spec.Volumes[0].Projected.Sources[0].ServiceAccountToken); got != want {
				s.t.Errorf("got %q, %v; want %q", got, err, want)
			}
		}
		wantAfter(789*time.Second, "token-1")
		wantAfter(11*time.Second, "token-2")
		s.locked(func() { s.down = errors.New("connection refused") })
		wantAfter(time.Hour, "token-2")
		s.locked(func() { s.down = nil })
		wantAfter(10*time.Second, "token-3")
		s.finish(pod)
		wantAfter(time.Hour, "token-3")
		s.want("0 lists, 0 watches, told [[a] [a] FailedMount [a]]")
	})
}

func TestClaimsAndVolumesAreChecked(t *testing.T) {
	pod := fromYAML[*v1.Pod](t, "{metadata: {name: web, uid: p}, spec: {volumes: [{name: tmp, ephemeral: {}}]}}")
	node := fromYAML[*v1.Node](t, "metadata: {labels: {zone: a}}")
	const bound, ours = ", spec: {volumeName: v}, status: {phase: Bound}}", "{claimRef: {uid: c}, "
	const plain = "{metadata: {name: data, uid: c}" + bound
	inZone := func(zone string) string {
		return ours + "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [" + zone + "]}]}]}}}"
	}
	for _, c := range []struct{ claim, volume, want string }{
		{plain, inZone("a"), "<nil>"},
		{plain, ours + "nfs: {server: s, path: /}, mountOptions: [hard]}", "<nil>"},
		{"{metadata: {name: web-tmp, uid: c, ownerReferences: [{uid: p, controller: true}]}" + bound, ours + "}", "<nil>"},
		{"{metadata: {name: web-tmp, uid: c}" + bound, ours + "}", "not created for this pod"},
		{`{metadata: {name: data, deletionTimestamp: "2020-01-01T00:00:00Z"}` + bound, ours + "}", "being deleted"},
		{"{status: {phase: Lost}}", "{}", "its phase is Lost"},
		{plain, "{claimRef: {uid: earlier}}", "not bound to this claim"},
		{plain, inZone("b"), "this node does not match"},
		{plain, ours + "volumeMode: Block}", "volumeMode Block"},
		{plain, ours + "csi: {driver: ebs}, volumeMode: Block, mountOptions: [noexec]}", "<nil>"},
		{plain, ours + "iscsi: {iqn: disk}}", "needs a driver for iscsi"},
		{plain, ours + "local: {path: /data}, mountOptions: [noexec]}", "has mountOptions"},
	} {
		claim := fromYAML[*v1.PersistentVolumeClaim](t, c.claim)
		err := checkClaim(pod, claim)
		if err == nil {
			err = checkVolume(claim, &v1.PersistentVolume{Spec: fromYAML[v1.PersistentVolumeSpec](t, c.volume)}, node)
		}
		final := strings.Contains(c.want, "driver") || strings.Contains(c.want, "Block") || strings.Contains(c.want, "mountOptions")
		if !strings.Contains(fmt.Sprint(err), c.want) || errors.Is(err, desired.ErrUnsupported) != final {
			t.Errorf("%s with %s: got %v, want %s", c.claim, c.volume, err, c.want)
		}
	}
}
