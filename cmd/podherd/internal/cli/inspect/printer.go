package inspect

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
	"podherd/cmd/podherd/internal/output"
	"podherd/internal/escape"
)

// printer shows what "get" fetched: a list, and then perhaps changes to it.
type printer struct {
	kind    kind.Kind
	options *getOptions
	w       io.Writer
	single  bool // each object is a document of its own, not part of a list

	table output.Table
	began bool
}

func (p *printer) print(page client.Page) error {
	switch format := p.options.Format; {
	case format == "" || format == "wide":
		return p.printRows(page)
	case format != "name" && !p.single:
		return output.List(p.w, format, "v1", "List", page.Items)
	}
	for _, item := range page.Items {
		if err := p.printItem(item); err != nil {
			return err
		}
		p.began = true
	}
	return nil
}

func (p *printer) printItem(item json.RawMessage) error {
	if p.options.Format == "name" {
		var obj metav1.PartialObjectMetadata
		if err := json.Unmarshal(item, &obj); err != nil {
			return err
		}
		_, err := fmt.Fprintf(p.w, "%s/%s\n", p.kind.Singular, escape.Line(obj.Name))
		return err
	}
	if p.options.Format == "yaml" && p.began {
		fmt.Fprintln(p.w, "---")
	}
	return output.Document(p.w, p.options.Format, item)
}

func (p *printer) printRows(page client.Page) error {
	if len(page.Rows) == 0 {
		return nil
	}
	line := func(namespace string, cell func(column int) string) {
		var cells []string
		if p.options.allNamespaces && !p.kind.ClusterScoped {
			cells = append(cells, namespace)
		}
		for i, column := range page.Columns {
			if column.Priority == 0 || p.options.Format == "wide" {
				cells = append(cells, cell(i))
			}
		}
		p.table.Add(cells...)
	}
	if !p.began && !p.options.noHeaders {
		line("NAMESPACE", func(i int) string { return strings.ToUpper(page.Columns[i].Name) })
	}
	p.began = true
	for _, row := range page.Rows {
		line(row.Object.Namespace, row.Cell)
	}
	return p.table.Flush(p.w)
}
