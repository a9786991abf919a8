package api

import (
	"cmp"
	"mime"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"

	"podherd/internal/escape"
)

var (
	tableType    = metav1.TypeMeta{Kind: "Table", APIVersion: "meta.k8s.io/v1"}
	metadataType = metav1.TypeMeta{Kind: "PartialObjectMetadata", APIVersion: tableType.APIVersion}
)

// form is the shape in which a client wants objects.
type form struct {
	table    bool
	metadata bool                       // nothing but the metadata
	include  metav1.IncludeObjectPolicy // what a row carries beside its cells
}

// formOf takes the first offer in Accept that it can meet. Plain JSON is also
// the answer when there is none, since every Kubernetes client reads it.
func formOf(r *http.Request, p *params) form {
	f := form{include: cmp.Or(metav1.IncludeObjectPolicy(p.Get("includeObject")), metav1.IncludeMetadata)}
	if f.include != metav1.IncludeNone && f.include != metav1.IncludeMetadata && f.include != metav1.IncludeObject {
		p.refuse("includeObject must be None, Metadata or Object, not %q", f.include)
	}
	for offer := range strings.SplitSeq(r.Header.Get("Accept"), ",") {
		media, options, err := mime.ParseMediaType(offer)
		if err != nil || media != "application/json" {
			continue
		}
		as := options["as"]
		if options["g"]+"/"+options["v"] == tableType.APIVersion {
			f.table, f.metadata = as == tableType.Kind, strings.TrimSuffix(as, "List") == metadataType.Kind
		}
		if f.table || f.metadata || as == "" {
			break
		}
	}
	return f
}

// render returns the object itself, its metadata, or a Table with its one row.
func (k *resource[S, O]) render(obj O, f form) runtime.Object {
	if f.metadata {
		return metadataOf(obj)
	} else if !f.table {
		return obj
	}
	return &metav1.Table{
		TypeMeta:          tableType,
		ListMeta:          metav1.ListMeta{ResourceVersion: obj.GetResourceVersion()},
		ColumnDefinitions: k.columns,
		Rows:              []metav1.TableRow{k.row(obj, f, time.Now())},
	}
}

func (k *resource[S, O]) row(obj O, f form, now time.Time) metav1.TableRow {
	row := metav1.TableRow{Cells: k.cells(obj, now)}
	for i, cell := range row.Cells {
		if text, ok := cell.(string); ok {
			row.Cells[i] = escape.Line(text) // kubectl prints most control characters as they come
		}
	}
	switch f.include {
	case metav1.IncludeObject:
		row.Object = runtime.RawExtension{Object: obj}
	case metav1.IncludeMetadata:
		row.Object = runtime.RawExtension{Object: metadataOf(obj)}
	default:
	}
	return row
}

func metadataOf(obj object) *metav1.PartialObjectMetadata {
	partial := &metav1.PartialObjectMetadata{TypeMeta: metadataType}
	if meta, ok := obj.GetObjectMeta().(*metav1.ObjectMeta); ok {
		partial.ObjectMeta = *meta
	}
	return partial
}

// The priorities of a column.
const (
	always = 0
	wide   = 1
)

func column(name string, priority int32) metav1.TableColumnDefinition {
	c := metav1.TableColumnDefinition{Name: name, Type: "string", Priority: priority}
	if name == "Name" {
		c.Format = "name"
	}
	return c
}

func age(since, now time.Time) string {
	if since.IsZero() {
		return "<unknown>"
	}
	return duration.HumanDuration(now.Sub(since))
}

func orNone(text string) string { return cmp.Or(text, "<none>") }

func plainColumns(names ...string) (columns []metav1.TableColumnDefinition) {
	for _, name := range names {
		columns = append(columns, column(name, always))
	}
	return columns
}
