package install

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/files"
	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/source/plan"
	"podherd/agent/internal/state"
	"podherd/internal/apitypes"
)

// Review says what would be stored for each draft, and what it would replace. It changes nothing.
func (f *Folder) Review(drafts []apitypes.Draft) ([]apitypes.Review, error) {
	current := objectsByFile(f.Objects())
	reviews := []apitypes.Review{}
	for _, draft := range drafts {
		r, err := f.review(draft, current[draft.Path])
		if err != nil {
			return nil, err
		}
		reviews = append(reviews, r)
	}
	return reviews, nil
}

func objectsByFile(objects catalog.Catalog) map[string][]catalog.Object {
	byFile := map[string][]catalog.Object{}
	for _, e := range objects.All() {
		byFile[e.File] = append(byFile[e.File], e.Object)
	}
	return byFile
}

func keysOf(objects []catalog.Object) (keys []string) {
	for _, object := range objects {
		keys = append(keys, manifest.Object{Value: object}.Key())
	}
	return keys
}

// review is given the objects that count from the present file, which may be those of its last good version.
func (f *Folder) review(draft apitypes.Draft, current []catalog.Object) (r apitypes.Review, err error) {
	if err := checkPath(draft.Path); err != nil {
		return r, err
	} else if draft.Namespace != "" && len(validation.IsDNS1123Label(draft.Namespace)) > 0 {
		return r, badRequest("%q is not a valid namespace: use at most 63 lower-case letters, digits and hyphens", draft.Namespace)
	}
	if why := files.WhyNotRead(f.Dir, draft.Path); why != "" && len(draft.Without) == 0 {
		return r, apitypes.Conflict(fmt.Sprintf("the agent would not read %s: %s", draft.Path, why))
	}
	present, err := readManifest(filepath.Join(f.Dir, draft.Path))
	if err != nil {
		return r, err
	}
	text, err := f.contentOf(&draft, present)
	if err != nil {
		return r, err
	}
	r = apitypes.Review{File: apitypes.File{Path: draft.Path}, Origin: draft.Origin, Exists: present != nil}
	if len(draft.Without) == 0 {
		if r.Hooks, err = text.HoldHooks(); err != nil {
			return r, err
		}
	}
	if r.Data, err = text.Bytes(); err != nil {
		return r, apitypes.Conflict(err.Error())
	}
	loaded, held := text.Objects()
	r.Objects = keysOf(loaded)

	if err := f.readHooks(&r); err != nil {
		return r, err
	}
	before, after, atStake := current, slices.Concat(loaded, held), current
	var declared, heldBefore []catalog.Object
	if old, err := manifest.Read(draft.Path, present); err == nil { // a broken file has only what still runs
		oldLoaded, oldHeld := old.Objects()
		declared, heldBefore = old.Namespaces(), oldHeld
		// The agent may not have acted on the file yet, so a draft must be like both to be no change.
		before, atStake = slices.Concat(oldLoaded, oldHeld), slices.Concat(current, oldLoaded)
		if len(plan.Differences(before, after)) == 0 {
			before = slices.Concat(current, oldHeld, f.definedElsewhere(draft.Path, oldLoaded))
		}
		if err := handOver(&r, old); err != nil {
			return r, err
		}
	}
	differences := plan.Differences(slices.Concat(before, declared), slices.Concat(after, text.Namespaces()))
	r.Changed = len(differences) > 0
	if r.Exists && draft.Revision == 0 {
		r.Unrelated = f.whyUnrelated(draft, keysOf(atStake), keysOf(heldBefore), keysOf(after))
	}
	if draft.Diff {
		r.Diff, err = unified(draft.Path, differences)
	}
	return r, err
}

// definedElsewhere returns those of a file's objects that are unused, since another file's definition counts.
func (f *Folder) definedElsewhere(path string, objects []catalog.Object) []catalog.Object {
	elsewhere := map[string]bool{}
	for _, e := range f.Objects().All() {
		if o := (manifest.Object{Value: e.Object}); o.Repeatable() && e.File != path {
			elsewhere[o.Key()] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(objects), func(o catalog.Object) bool { return !elsewhere[manifest.Object{Value: o}.Key()] })
}

func unified(path string, differences []plan.Difference) (string, error) {
	var all strings.Builder
	for _, d := range differences {
		text, err := d.Unified(path)
		if err != nil {
			return "", err
		}
		all.WriteString(text)
	}
	return all.String(), nil
}

func (f *Folder) contentOf(draft *apitypes.Draft, present []byte) (*manifest.Text, error) {
	if draft.Revision != 0 {
		v, err := state.ReadJSON[version](f.versionFile(draft.Path, draft.Revision))
		if err != nil {
			return nil, fmt.Errorf("read revision %d of %s: %w", draft.Revision, draft.Path, err)
		}
		draft.Data, draft.Origin = v.Data, v.Origin
	} else if len(draft.Without) > 0 {
		draft.Data, draft.Origin = present, f.lastVersion(draft.Path).Origin
	}
	text, err := manifest.ReadIn(draft.Namespace, draft.Path, draft.Data)
	if err != nil {
		return nil, apitypes.Conflict(err.Error())
	}
	text.Remove(draft.Without)
	return text, nil
}

// lastVersion is zero if there is none, or it cannot be read: the file's origin is then unknown.
func (f *Folder) lastVersion(path string) apitypes.Version {
	if all, _ := f.versions(path); len(all) > 0 {
		return all[len(all)-1].Version
	}
	return apitypes.Version{}
}

func overlap(a, b []string) bool {
	sorted := slices.Sorted(slices.Values(b))
	return slices.ContainsFunc(a, func(key string) bool { _, found := slices.BinarySearch(sorted, key); return found })
}

// whyUnrelated returns "" if a draft is a version of the file that it would replace, or that has nothing to lose.
func (f *Folder) whyUnrelated(draft apitypes.Draft, present, hooks, drafted []string) string {
	onlyHooks := len(present) == 0 // which may be a Secret that the app's other files use
	if onlyHooks {
		present = hooks
	}
	if len(present) == 0 || overlap(present, drafted) {
		return ""
	}
	from := "was not put there by apply"
	// Since the last apply, someone may have put another app's file in its place.
	if last := f.lastVersion(draft.Path); last.Origin != "" && (onlyHooks || overlap(present, last.Objects)) {
		if last.Origin == draft.Origin {
			return ""
		}
		from = "came from " + last.Origin
	}
	const shown = 5
	if present = slices.Compact(slices.Sorted(slices.Values(present))); len(present) > shown {
		present = append(present[:shown:shown], fmt.Sprintf("%d more", len(present)-shown))
	}
	return fmt.Sprintf("the manifest folder has another %s, which %s and shares no object with this one; replacing it would remove %s",
		draft.Path, from, strings.Join(present, ", "))
}

// readHooks fills in what the file of hooks holds.
func (f *Folder) readHooks(r *apitypes.Review) error {
	path := r.Path + apitypes.HooksSuffix
	if _, err := os.Lstat(filepath.Join(f.Dir, path)); err != nil {
		return nil //nolint:nilerr // it is absent, or its name is too long for it ever to be there
	}
	data, err := readManifest(filepath.Join(f.Dir, path))
	if err != nil {
		return err
	}
	text, err := manifest.Read(path, data)
	if err != nil {
		return apitypes.Conflict(err.Error() + "; repair that file, or remove it")
	}
	if rest, found := strings.CutPrefix(string(data), apitypes.UnfinishedPrefix); found {
		r.Unfinished, _, _ = strings.Cut(rest, "\n")
	}
	r.HasHooks = true
	r.Started, err = text.HandOver(func(string) bool { return true })
	return err
}

// handOver covers the hooks that the present file runs itself, as one does that was copied into the folder.
func handOver(r *apitypes.Review, present *manifest.Text) error {
	has := func(hooks []apitypes.Hook, key string) bool {
		return slices.ContainsFunc(hooks, func(h apitypes.Hook) bool { return h.Object == key })
	}
	moved, err := present.HandOver(func(key string) bool { return has(r.Hooks, key) && !has(r.Started, key) })
	if err == nil && len(moved) > 0 {
		r.Started = append(r.Started, moved...)
		r.Handover, err = present.Bytes()
	}
	return err
}

// RemoveOrphanedHooks removes the hooks of each file that has been removed by hand, with all its objects.
func (f *Folder) RemoveOrphanedHooks(before catalog.Catalog, now files.Snapshot) {
	for _, file := range now.Files {
		owner, isHooks := apitypes.OwnerOfHooks(file.Path)
		if !isHooks || slices.ContainsFunc(now.Files, func(f apitypes.ManifestFile) bool { return f.Path == owner }) {
			continue
		}
		// A first install has hooks before it has a file, and a file that is renamed may still need them.
		had := objectsByFile(before)[owner]
		if len(had) == 0 || slices.ContainsFunc(had, func(o catalog.Object) bool { return now.Objects.SourceOf(o) != "" }) {
			continue
		}
		f.mu.Lock()
		if f.batch == nil || !slices.ContainsFunc(f.batch.Touched, func(t touched) bool { return t.Path == file.Path }) {
			if err := state.Remove(filepath.Join(f.Dir, file.Path)); err != nil {
				f.Logger.Warn("cannot remove the hooks of a file that has gone", "file", file.Path, "reason", err)
			}
		}
		f.mu.Unlock()
	}
}
