package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/source/manifest/document"
)

// File is one of the files whose references are checked together.
type File struct {
	Name     string
	Data     []byte
	Accepted bool // the objects of any other file count as defined, but are not looked into
}

// ReferenceOptions is what [CheckReferences] needs besides the files.
type ReferenceOptions struct {
	// Namespace is as for [ParseIn].
	Namespace string
	// Partial says that there may well be more files, so what these do not define gets only a note.
	Partial bool
	// WhyUnbound says why a claim would get neither one of the volumes nor a folder, if it would not.
	WhyUnbound func(claim *v1.PersistentVolumeClaim, claims []*v1.PersistentVolumeClaim, volumes []*v1.PersistentVolume) error
}

// CheckReferences returns, by file, the warnings and notes that come of reading files together:
// of what one object names and no other provides, and of what two of them both ask for.
// None is an error, since the agent takes such files and waits for what is missing.
func CheckReferences(files []File, options ReferenceOptions) map[string]Result {
	f := &folder{ReferenceOptions: options, byKey: map[string]*located{}, defined: map[string]bool{}, portUsers: map[string][]portUser{}}
	parsers := map[string]*parser{}
	for _, file := range files {
		p := &parser{file: file.Name, defaultNamespace: options.Namespace, objectLines: map[catalog.Object]document.Lines{}}
		p.parse(file.Data)
		for _, id := range p.Keys {
			f.define(id)
		}
		if file.Accepted {
			parsers[file.Name] = &parser{file: file.Name}
			for _, o := range p.Objects {
				f.add(o, &report{parser: parsers[file.Name], lines: p.objectLines[o.Value]})
			}
		}
	}
	for _, o := range f.objects {
		f.check(o)
	}
	results := map[string]Result{}
	for name, p := range parsers {
		results[name] = Result{Warnings: sortAndLimit(p.Warnings), Notes: sortAndLimit(p.Notes)}
	}
	return results
}

// folder is the objects of several files.
type folder struct {
	ReferenceOptions
	objects   []*located
	byKey     map[string]*located
	defined   map[string]bool // by key, also those of refused files and the claims that pods bring
	keys      []string        // of defined, in the order of the files
	claims    []*v1.PersistentVolumeClaim
	volumes   []*v1.PersistentVolume
	portUsers map[string][]portUser // by port and protocol
}

// located is an object, with the report that knows its lines.
type located struct {
	Object
	*report
	// pod is the object's own, or its template's, with the defaults. It is nil for an object that runs nothing.
	pod      *v1.Pod
	template string // what comes before "spec" in the names of the pod's fields
}

// title names an object to a reader of another file.
func (o *located) title(field string) string {
	return fmt.Sprintf("%s (%s:%d)", o.Key(), o.parser.file, cmp.Or(o.lines.Of(field), o.Line))
}

func (f *folder) define(id string) {
	if !f.defined[id] {
		f.defined[id], f.keys = true, append(f.keys, id)
	}
}

func (f *folder) add(object Object, r *report) {
	o := &located{Object: object, report: r}
	switch value := o.Value.(type) {
	case *v1.Pod:
		o.pod = defaults.Pod(value)
	case *v1.PersistentVolumeClaim:
		f.claims = append(f.claims, value)
	case *v1.PersistentVolume:
		f.volumes = append(f.volumes, value)
	default:
		if template := desired.Template(value); template != nil {
			o.pod, o.template = defaults.Pod(PodOf(template)), templatePrefix(r.lines)
			o.pod.Namespace = value.GetNamespace()
		}
	}
	for _, name := range claimsMadeBy(o.Value) {
		f.define(key("PersistentVolumeClaim", o.Value.GetNamespace(), name))
	}
	f.objects, f.byKey[o.Key()] = append(f.objects, o), o
}

func (f *folder) check(o *located) {
	if o.pod != nil {
		f.checkPod(o)
	}
	f.checkAccess(o)
	switch value := o.Value.(type) {
	case *v1.Service:
		f.checkService(o, defaults.Service(value))
	case *networking.Ingress:
		f.checkIngress(o, value)
	case *networking.IngressClass:
		f.checkIngressClass(o, value)
	case *v1.PersistentVolumeClaim:
		f.checkClaim(o, "spec", value)
	case *v1.PersistentVolume:
		if ref := value.Spec.ClaimRef; ref != nil {
			f.find(o, "spec.claimRef.name", "PersistentVolumeClaim", ref.Namespace, ref.Name, "no other claim can have this volume")
		}
	}
}

// lookup returns nil if no accepted file has the object.
func (f *folder) lookup(kind, namespace, name string) catalog.Object {
	if o := f.byKey[key(kind, namespace, name)]; o != nil {
		return o.Value
	}
	return nil
}

// find is lookup for an object that a field of from needs. If no file defines it, it reports that and the effect.
func (f *folder) find(from *located, field, kind, namespace, name, effect string) catalog.Object {
	if !f.defined[key(kind, namespace, name)] && !from.isFull() {
		f.missing(from, field, "%s %q is in none of these files; without it, %s%s", kind, name, effect, f.nearMiss(kind, namespace, name))
	}
	return f.lookup(kind, namespace, name)
}

// missing reports what a further file could settle.
func (f *folder) missing(from *located, field, format string, args ...any) {
	if f.Partial {
		from.note(field, format, args...)
	} else {
		from.warn(field, format, args...)
	}
}

// isFull spares the search for suggestions that would not be shown.
func (r *report) isFull() bool {
	return len(r.parser.Warnings) > maxProblems || len(r.parser.Notes) > maxProblems
}

// nearMiss suggests the object that may have been meant: one in another namespace, of another kind or with a like name.
func (f *folder) nearMiss(kind, namespace, name string) string {
	var names []string
	for _, id := range f.keys {
		if other, here := strings.CutPrefix(id, key(kind, namespace, "")); here {
			names = append(names, other)
		} else if rest, same := strings.CutPrefix(id, strings.ToLower(kind)+"/"); same && strings.HasSuffix(rest, "/"+name) {
			return "; the one of that name is in namespace " + strings.TrimSuffix(rest, "/"+name)
		}
	}
	twins := []string{"ConfigMap", "Secret"}
	if i := slices.Index(twins, kind); i >= 0 && f.defined[key(twins[1-i], namespace, name)] {
		return "; there is a " + twins[1-i] + " of that name"
	}
	return suggestion(name, names)
}
