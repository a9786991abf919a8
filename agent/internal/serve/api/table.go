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

var tableType = metav1.TypeMeta{Kind: "Table", APIVersion: "meta.k8s.io/v1"}

// form is the shape in which a client wants objects.
type form struct {
	table   bool
	include metav1.IncludeObjectPolicy // what a row carries beside its cells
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
		f.table = options["as"] == "Table" && options["g"] == "meta.k8s.io" && options["v"] == "v1"
		if f.table || options["as"] == "" {
			break
		}
	}
	return f
}

// render returns the object itself, or a Table with its one row.
func (k *resource[S, O]) render(obj O, f form) runtime.Object {
	if !f.table {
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
	meta, _ := obj.GetObjectMeta().(*metav1.ObjectMeta)
	if f.include == metav1.IncludeObject {
		row.Object = runtime.RawExtension{Object: obj}
	} else if f.include == metav1.IncludeMetadata && meta != nil {
		row.Object = runtime.RawExtension{Object: &metav1.PartialObjectMetadata{
			TypeMeta:   metav1.TypeMeta{Kind: "PartialObjectMetadata", APIVersion: tableType.APIVersion},
			ObjectMeta: *meta,
		}}
	}
	return row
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
