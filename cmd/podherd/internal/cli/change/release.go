package change

import (
	"cmp"
	"path"
	"slices"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/kind"
	"podherd/internal/apitypes"
	"podherd/internal/sorting"
)

// The two halves of the name of a Helm event.
const (
	pre, post        = "pre-", "post-"
	install, upgrade = "install", "upgrade"
)

// release is one file of an apply, and its hooks. Started and Unfinished follow the file of hooks as that is written.
type release struct {
	apitypes.Review
	events map[string]string // by phase, the event whose hooks are due
}

// releases is all files of one apply. This file decides which hooks are due; hooks.go runs them.
type releases []*release

func newReleases(reviews []apitypes.Review, withHooks bool) (all releases) {
	anyExists := slices.ContainsFunc(reviews, func(r apitypes.Review) bool { return r.Exists })
	anyChanged := slices.ContainsFunc(reviews, func(r apitypes.Review) bool { return r.Changed })
	for _, review := range reviews {
		r := &release{Review: review}
		exists, changed := r.Exists && r.Unrelated == "", r.Changed
		if len(r.Objects) == 0 { // a file of only hooks belongs to the others
			exists, changed = anyExists, anyChanged
		}
		switch {
		case !withHooks || len(r.Hooks) == 0:
		case !exists, changed && r.Unfinished == install:
			r.events = map[string]string{pre: pre + install, post: post + install}
		case changed:
			r.events = map[string]string{pre: pre + upgrade, post: post + upgrade}
		case r.Unfinished != "":
			r.events = map[string]string{post: post + r.Unfinished}
		}
		all = append(all, r)
	}
	return all
}

// dueHook is a hook, and why it is to run.
type dueHook struct {
	apitypes.Hook
	of    *release
	event string
}

// runsToEnd says whether an apply waits for a hook. Any other only has to exist.
func runsToEnd(h apitypes.Hook) bool {
	_, ok := cli.ParseKey(h.Object, kind.Set{kind.Job, kind.Pod})
	return ok
}

// due lists the hooks of a phase in their order: what Jobs and Pods may need, and then those, by weight and name.
func (all releases) due(phase string) []dueHook {
	var needed, running []dueHook
	for _, r := range all {
		for _, h := range r.Hooks {
			if event := r.events[phase]; !slices.Contains(h.Events, event) {
				continue
			} else if runsToEnd(h) {
				running = append(running, dueHook{h, r, event})
			} else {
				needed = append(needed, dueHook{h, r, event})
			}
		}
	}
	sorting.Sort(running, func(a, b dueHook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), cmp.Compare(path.Base(a.Object), path.Base(b.Object)))
	})
	return append(needed, running...)
}

func asChanges(hooks []dueHook) (changes []apitypes.Change) {
	for _, h := range hooks {
		changes = append(changes, apitypes.Change{Action: apitypes.Action(h.event), Object: h.Object, File: h.of.Path})
	}
	return changes
}

func indexOf(hooks []apitypes.Hook, key string) int {
	return slices.IndexFunc(hooks, func(h apitypes.Hook) bool { return h.Object == key })
}

func (all releases) isHook(key string) bool {
	return slices.ContainsFunc(all, func(r *release) bool { return indexOf(r.Hooks, key) >= 0 })
}

// drop reports whether the hook had been started.
func (r *release) drop(key string) bool {
	i := indexOf(r.Started, key)
	if i >= 0 {
		r.Started = slices.Concat(r.Started[:i], r.Started[i+1:])
	}
	return i >= 0
}

func (r *release) start(h apitypes.Hook) {
	r.drop(h.Object)
	r.Started = append(slices.Clip(r.Started), h)
}

// hooksFile returns the write that brings the file of hooks up to date, if there is or was one.
func (r *release) hooksFile() []apitypes.Write {
	var text []byte
	if r.Unfinished != "" {
		text = []byte(apitypes.UnfinishedPrefix + r.Unfinished + "\n")
	}
	for _, h := range r.Started {
		text = append(append(text, "---\n"...), h.Data...)
	}
	if r.HasHooks = r.HasHooks || len(text) > 0; !r.HasHooks {
		return nil
	}
	return []apitypes.Write{{File: apitypes.File{Path: r.Path + apitypes.HooksSuffix, Data: text}}}
}

func (all releases) hooksFiles() (commit apitypes.Commit) {
	for _, r := range all {
		commit.Writes = append(commit.Writes, r.hooksFile()...)
	}
	return commit
}

// commit puts the files themselves in place. The hooks that they no longer have go.
func (all releases) commit(cause string) apitypes.Commit {
	var files []apitypes.Write
	for _, r := range all {
		r.Started = slices.DeleteFunc(slices.Clone(r.Started), func(h apitypes.Hook) bool { return indexOf(r.Hooks, h.Object) < 0 })
		if r.Unfinished = ""; len(releases{r}.due(post)) > 0 {
			r.Unfinished = r.events[post][len(post):]
		}
		if r.events == nil && (r.Changed || !r.HasHooks) {
			r.restoreConfiguration()
		}
		files = append(files, apitypes.Write{File: r.File, Origin: r.Origin, Cause: cause})
	}
	return apitypes.Commit{Writes: append(all.hooksFiles().Writes, files...)}
}

// restoreConfiguration is for a file that comes back without running its hooks.
// Its pods may use a Secret or a ConfigMap that its install had left.
func (r *release) restoreConfiguration() {
	for _, h := range r.Hooks {
		atInstall := slices.Contains(h.Events, pre+install) || slices.Contains(h.Events, post+install)
		if atInstall && !runs(h.Object) && !slices.Contains(h.DeletePolicies, hookSucceeded) && indexOf(r.Started, h.Object) < 0 {
			r.start(h)
		}
	}
}

// outcome returns the files as they would be with every hook started, so that one plan finds every conflict.
func (all releases) outcome() []apitypes.File {
	var copies releases
	for _, r := range all {
		copies = append(copies, new(*r))
	}
	for _, h := range slices.Concat(copies.due(pre), copies.due(post)) {
		h.of.start(h.Hook)
	}
	return asFiles(copies.commit("").Writes)
}
