package change

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"podherd/agent"
	"podherd/internal/apitypes"
	"podherd/internal/escape"
)

// fileDeletion is "delete -f": it takes the objects of its input out of whichever files have them.
type fileDeletion struct {
	input
	dryRun, ignoreNotFound bool
}

func (d *fileDeletion) addFlags(cmd *cobra.Command) {
	d.addSourceFlags(cmd)
	cmd.Flags().StringVar(&d.name, "name", "", "as given to apply; objects are found without it, in whichever file has them")
	cmd.Flags().BoolVar(&d.dryRun, "dry-run", false, "with -f or -k, only show what would happen")
	cmd.Flags().BoolVar(&d.ignoreNotFound, "ignore-not-found", false, "with -f or -k, do not fail for objects that are absent")
}

func (d *fileDeletion) run(cmd *cobra.Command, wait bool) error {
	sources, err := d.read(cmd)
	if err != nil {
		return err
	}
	var drafts []apitypes.Draft
	for _, s := range sources {
		if !apitypes.IsManifestPath(s.Path) {
			s.Path = "unnamed.yaml"
		}
		drafts = append(drafts, s.Draft)
	}
	var plan deletion
	err = withWriter(cmd, d.dryRun, false, func(ctx context.Context, w *writer) error {
		reviews, err := w.client.Review(ctx, drafts)
		if err != nil {
			return err
		}
		_, files, err := w.client.Manifests(ctx)
		if err != nil {
			return err
		}
		plan = planDeletion(reviews, files)
		return d.carryOut(ctx, w, plan, wait)
	})
	if err != nil || d.ignoreNotFound || len(plan.missing) == 0 {
		return err
	}
	return errors.New(strings.Join(plan.missing, " not found\n") + " not found")
}

// deletion is what becomes of the manifest folder.
type deletion struct {
	named   map[string]bool
	missing []string
	remove  []string         // whole files
	shorten []apitypes.Draft // files that also have other objects
}

func planDeletion(input []apitypes.Review, files []agent.ManifestFile) deletion {
	d := deletion{named: map[string]bool{}}
	present, exists := map[string]bool{}, map[string]bool{}
	for _, r := range input {
		for _, key := range r.Objects {
			d.named[key] = true
		}
		for _, h := range r.Hooks {
			d.named[h.Object] = true
		}
		if r.Exists && !r.Changed && len(r.Objects) == 0 { // no object leads to this file
			d.remove = append(d.remove, r.Path)
		}
	}
	from := filesToDeleteFrom(d.named, files)
	namedIn := func(f agent.ManifestFile) []string {
		return slices.DeleteFunc(definedIn(f), func(key string) bool { return from[key] != f.Path })
	}
	for _, f := range files {
		exists[f.Path] = true
		for _, key := range f.Objects {
			present[key] = true
		}
		switch named := namedIn(f); {
		case len(named) == 0 || holdsHooks(f.Path):
		case len(named) == len(definedIn(f)):
			d.remove = append(d.remove, f.Path)
		default:
			d.shorten = append(d.shorten, apitypes.Draft{File: apitypes.File{Path: f.Path}, Without: named})
		}
	}
	for _, f := range files {
		// Hooks go with their file. Those of a first install that failed have none.
		switch owner, isHooks := apitypes.OwnerOfHooks(f.Path); {
		case !isHooks:
		case slices.Contains(d.remove, owner), !exists[owner] && len(namedIn(f)) > 0 && len(namedIn(f)) == len(definedIn(f)):
			d.remove = append(d.remove, f.Path)
		case len(namedIn(f)) > 0:
			d.shorten = append(d.shorten, apitypes.Draft{File: apitypes.File{Path: f.Path}, Without: namedIn(f)})
		}
	}
	for _, r := range input {
		d.missing = append(d.missing, slices.DeleteFunc(slices.Clone(r.Objects), func(key string) bool { return present[key] })...)
	}
	return d
}

func definedIn(f agent.ManifestFile) []string { return slices.Concat(f.Objects, f.Unused) }

// filesToDeleteFrom takes an object that several files define from the one that has most of the named objects, so that another app keeps its own.
func filesToDeleteFrom(named map[string]bool, files []agent.ManifestFile) map[string]string {
	from, most := map[string]string{}, map[string]int{}
	for _, f := range files {
		keys := slices.DeleteFunc(definedIn(f), func(key string) bool { return !named[key] })
		for _, key := range keys {
			if len(keys) > most[key] || len(keys) == most[key] && len(keys) == len(definedIn(f)) {
				from[key], most[key] = f.Path, len(keys)
			}
		}
	}
	return from
}

func (d *fileDeletion) carryOut(ctx context.Context, w *writer, plan deletion, wait bool) error {
	shortened, err := w.client.Review(ctx, plan.shorten)
	if err != nil {
		return fmt.Errorf("a file also has other objects, and cannot be written without these: %w", err)
	}
	var commit apitypes.Commit
	add := func(file apitypes.File, origin string) {
		write := apitypes.Write{File: file, Origin: origin}
		if !holdsHooks(file.Path) { // to put hooks back would run them
			write.Cause = "delete"
		}
		commit.Writes = append(commit.Writes, write)
	}
	for _, path := range plan.remove {
		add(apitypes.File{Path: path}, "")
	}
	for _, r := range shortened {
		add(r.File, r.Origin)
	}
	if len(commit.Writes) == 0 {
		return nil
	}
	changes, err := w.client.Plan(ctx, asFiles(commit.Writes))
	if err != nil {
		return err
	}
	changes = slices.DeleteFunc(changes, func(c apitypes.Change) bool { return c.Action == apitypes.Unchanged })
	for _, c := range changes {
		if !plan.named[c.Object] && holdsHooks(c.File) {
			w.cmd.PrintErrln("note:", escape.Line(c.Object), "is a hook, and goes with its file")
		}
	}
	if err := showChanges(w.cmd, changes); err != nil || d.dryRun {
		return err
	}
	waiter, err := w.write(ctx, commit, stops)
	if err != nil || !wait {
		return err
	}
	_ = w.end(ctx, false) // a turn that is not ended runs out
	waiter.brief = true
	return waiter.waitUntilReady(ctx)
}
