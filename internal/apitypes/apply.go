package apitypes

import (
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// IsManifestPath reports whether a path stays within the manifest folder, and has a name that the agent loads.
func IsManifestPath(path string) bool {
	return filepath.IsLocal(path) && !strings.Contains("/"+filepath.Clean(path), "/.") &&
		slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path)))
}

// HooksSuffix, after the path of a manifest, names the file that holds those of its Helm hooks that have been started.
const HooksSuffix = ".hooks.yaml"

// OwnerOfHooks reports whether a path is that of a file of started hooks, and whose they are. A user's "db.hooks.yaml" is not.
func OwnerOfHooks(path string) (owner string, isHooks bool) {
	owner, isHooks = strings.CutSuffix(path, HooksSuffix)
	return owner, isHooks && IsManifestPath(filepath.Base(owner))
}

// HookField is the Field of a problem that is about a Helm hook.
const HookField = "metadata.annotations[helm.sh/hook]"

// NeverRuns ends the note on a hook that is skipped.
const NeverRuns = " hooks never run"

// UnfinishedPrefix begins the line of a file of hooks that names the operation whose post hooks are still to succeed.
const UnfinishedPrefix = "# unfinished: "

// Draft is a file that a client may want to write. Its content is Data, or else
// a Revision from the history, or else the present file Without some objects.
type Draft struct {
	File      `json:",inline"`
	Revision  int      `json:"revision,omitempty"`
	Without   []string `json:"without,omitempty"`
	Namespace string   `json:"namespace,omitempty"` // for the objects that have none
	Origin    string   `json:"origin,omitempty"`    // the folder that it comes from
	Diff      bool     `json:"diff,omitempty"`      // asks for [Review.Diff]
}

// Review is a [Draft] as it would be stored, and how that relates to the present file.
type Review struct {
	File    `json:",inline"`
	Origin  string   `json:"origin,omitempty"`
	Objects []string `json:"objects,omitempty"` // other than hooks
	Exists  bool     `json:"exists"`
	Changed bool     `json:"changed"` // an object or a hook differs
	Diff    string   `json:"diff,omitempty"`
	// Unrelated, if set, says that the present file is another app's, and why.
	Unrelated string `json:"unrelated,omitempty"`

	Hooks      []Hook `json:"hooks,omitempty"`   // of the draft, each ready for a new run
	Started    []Hook `json:"started,omitempty"` // by earlier applies, as they are now
	HasHooks   bool   `json:"hasHooks"`          // the file of hooks exists
	Unfinished string `json:"unfinished,omitempty"`
	// Handover is the present file once it has let go of those of Started that it still runs itself, if there are any.
	Handover []byte `json:"handover,omitempty"`
}

// Hook is an object with Helm's hook annotations.
type Hook struct {
	Object         string   `json:"object"` // as in "job/default/migrate"
	Events         []string `json:"events,omitempty"`
	Weight         int      `json:"weight,omitempty"`
	DeletePolicies []string `json:"deletePolicies,omitempty"`
	Data           []byte   `json:"data"` // one YAML document
}

// TurnLease is how long a [Turn] lasts unless it is renewed.
const TurnLease = 10 * time.Second

// Turn is the right to write to the manifest folder, which one client has at a time.
type Turn struct {
	ID     string `json:"id,omitempty"`
	Atomic bool   `json:"atomic,omitempty"` // it is undone if its client is lost
	// Warnings are set at its end.
	Warnings []string `json:"warnings,omitempty"`
}

// Commit is some writes of which all happen, in order, or none.
type Commit struct {
	Writes []Write `json:"writes"`
	// Final keeps these writes, and the turn's earlier ones, even if the turn is undone.
	Final bool `json:"final,omitempty"`
}

// Write replaces a file or, without Data, removes it.
type Write struct {
	File   `json:",inline"`
	Origin string `json:"origin,omitempty"`
	Cause  string `json:"cause,omitempty"` // for the history; without one, no version is kept
}

// Version is one entry in the history of a file.
type Version struct {
	Revision int       `json:"revision"`
	Time     time.Time `json:"time"`
	Cause    string    `json:"cause"`
	Origin   string    `json:"origin,omitempty"`
	Objects  []string  `json:"objects,omitempty"`
	Broken   bool      `json:"broken,omitempty"`  // it has errors
	Current  bool      `json:"current,omitempty"` // the file has this content now
}
