//go:build root && upgrade

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"podherd/test/internal/node"
)

// changing begins the names of pods that are meant to change during the upgrade. Snapshots leave them out.
const changing = "changing-"

// fields are the values in a JSON document, by their paths.
type fields map[string]string

// A snapshot is all that the API and containerd show of a node.
type snapshot struct {
	objects map[string]fields // by resource and name
	events  map[string]fields
	tasks   []string // the ID, PID and status of each
}

var snapshotLists = []string{
	"/api/v1/pods", "/api/v1/services", "/api/v1/endpoints", "/api/v1/configmaps", "/api/v1/namespaces", "/api/v1/nodes",
	"/api/v1/persistentvolumeclaims", "/api/v1/persistentvolumes", "/apis/discovery.k8s.io/v1/endpointslices",
	"/apis/apps/v1/deployments", "/apis/apps/v1/replicasets", "/apis/apps/v1/statefulsets", "/apis/apps/v1/daemonsets",
	"/apis/batch/v1/jobs", "/apis/batch/v1/cronjobs", "/apis/podherd/v1/manifests", "/apis/podherd/v1/claims",
}

// mayChange matches the fields that any restart of the agent changes.
var mayChange = regexp.MustCompile(`\.metadata\.resourceVersion$|/nodes/.*\.last(Heartbeat|Transition)Time$`)

// changesAfter matches, for a release, the fields that also change in an upgrade from it.
var changesAfter = map[string][]string{
	"1accc0d": {
		`/nodes/.*\.allocatable\.(memory|ephemeral-storage)$`,                                 // it kept no eviction thresholds free
		`/pods/(stopped|paused-\S+)\.status\.containerStatuses\[0\]\.state\.waiting\.reason$`, // it said ContainerCreating
		// It made these up at each start, and saved them nowhere.
		`/(persistentvolumeclaims|persistentvolumes|configmaps)/.*\.metadata\.uid$`,
		`/configmaps/.*\.metadata\.creationTimestamp$`,
	},
}

// forget leaves out what changes in an upgrade from a release.
func (s snapshot) forget(release string) {
	for _, pattern := range changesAfter[release[:7]] {
		changes := regexp.MustCompile(pattern)
		for name, object := range s.objects {
			maps.DeleteFunc(object, func(field, _ string) bool { return changes.MatchString(name + field) })
		}
	}
}

func readSnapshot(n *node.Node) snapshot {
	n.Helper()
	s := snapshot{objects: map[string]fields{}, events: listFields(n, "/api/v1/events")}
	for _, path := range snapshotLists {
		objects := listFields(n, path)
		if len(objects) == 0 {
			n.Fatalf("%s lists nothing", path)
		}
		maps.Copy(s.objects, objects)
	}
	var text strings.Builder
	for _, object := range s.objects {
		fmt.Fprintln(&text, object)
	}
	for line := range strings.Lines(n.Ctr("tasks", "list")) {
		if task := strings.Fields(line); strings.Contains(text.String(), "containerd://"+task[0]) {
			s.tasks = append(s.tasks, strings.Join(task, " "))
		}
	}
	if len(s.tasks) == 0 {
		n.Fatal("containerd lists no task of any pod")
	}
	slices.Sort(s.tasks)
	return s
}

func listFields(n *node.Node, path string) map[string]fields {
	n.Helper()
	list, err := node.Get[struct{ Items []json.RawMessage }](path)
	n.Must(err)
	objects := map[string]fields{}
	for _, item := range list.Items {
		object := flatten(n, string(item))
		// The items of podherd's own lists have no metadata.
		name := path + "/" + object[".metadata.name"] + object[".name"] + object[".path"]
		if !strings.Contains(name, changing) {
			maps.DeleteFunc(object, func(field, _ string) bool { return mayChange.MatchString(name + field) })
			objects[name] = object
		}
	}
	return objects
}

func flatten(n *node.Node, document string) fields {
	n.Helper()
	found := fields{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, inner := range value {
				walk(path+"."+key, inner)
			}
		case []any:
			for i, inner := range value {
				key := fmt.Sprint(i)
				if condition, ok := inner.(map[string]any); ok && strings.HasSuffix(path, ".conditions") { // a release may add some
					key = fmt.Sprint(condition["type"])
				}
				walk(path+"["+key+"]", inner)
			}
		default:
			found[path] = fmt.Sprint(value)
		}
	}
	var root any
	n.Must(json.Unmarshal([]byte(document), &root))
	walk("", root)
	return found
}

// takeSnapshot waits for two readings to agree, since a workload's status follows its pods'.
func takeSnapshot(n *node.Node) snapshot {
	n.Helper()
	s := readSnapshot(n)
	n.Wait("the node to come to rest", func() bool {
		before := s
		letPass(n, time.Second)
		s = readSnapshot(n)
		return len(s.changesSince(before)) == 0
	})
	return s
}

func wantUnchanged(n *node.Node, before snapshot) {
	n.Helper()
	if changes := takeSnapshot(n).changesSince(before); len(changes) > 0 {
		n.Fatalf("the upgrade changed:\n%s", strings.Join(changes, "\n"))
	}
}

// changesSince allows new events and, since a later release may serve more, new fields.
func (s snapshot) changesSince(before snapshot) (changes []string) {
	compare := func(was, is map[string]fields) {
		for name := range was {
			if is[name] == nil {
				changes = append(changes, name+" has gone")
			} else {
				changes = append(changes, changedFields(name, was[name], is[name])...)
			}
		}
	}
	compare(before.objects, s.objects)
	compare(before.events, s.events)
	for name := range s.objects {
		if before.objects[name] == nil {
			changes = append(changes, name+" is new")
		}
	}
	if !slices.Equal(before.tasks, s.tasks) {
		changes = append(changes, fmt.Sprintf("the tasks were %q, and are %q", before.tasks, s.tasks))
	}
	slices.Sort(changes)
	return changes
}

func changedFields(name string, was, is fields) (changes []string) {
	for field, value := range was {
		if is[field] != value {
			changes = append(changes, fmt.Sprintf("%s%s was %q, and is %q", name, field, value, is[field]))
		}
	}
	return changes
}

func wantKept(n *node.Node, what string, was, is fields) {
	n.Helper()
	if changes := changedFields(what, was, is); len(changes) > 0 {
		n.Fatalf("the upgrade changed:\n%s", strings.Join(changes, "\n"))
	}
}

// wantEveryKind wants the node to hold an object of each kind that both the release and the checkout load.
func wantEveryKind(n *node.Node) {
	n.Helper()
	// A unit test keeps this page equal to the checkout's table of kinds.
	page := n.ReadFile(node.Checkout + "/docs/reference/fields.md")
	rows := regexp.MustCompile("(?m)^\\| (\\w+) \\| `(.+)` \\| Loaded \\|$").FindAllStringSubmatch(page, -1)
	manifests := n.Exec(installed, "get", "manifests", "-o", "json")
	var loaded []string
	for _, row := range rows {
		kind, apiVersion := row[1], row[2]
		n.WriteFile("/tmp/kind.yaml", fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: any}}", apiVersion, kind))
		verdict, _ := n.Try(installed, "validate", "-o", "json", "/tmp/kind.yaml") // fails for most kinds, which need a spec
		if regexp.MustCompile(`"field": "(kind|apiVersion)"`).MatchString(verdict) {
			continue // newer than the release
		}
		loaded = append(loaded, kind)
		if !strings.Contains(manifests, `"`+strings.ToLower(kind)+"/") {
			n.Errorf("the release loads the kind %s, and TestUpgrade sets up none", kind)
		}
	}
	if !slices.Contains(loaded, "Pod") {
		n.Fatalf("found only the kinds %q: has the table in fields.md changed its form?", loaded)
	}
}
