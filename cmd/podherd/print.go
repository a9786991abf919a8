package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/output"
)

// printer shows what "get" fetched: a list, and then perhaps changes to it.
type printer struct {
	kind    kind
	options *getOptions
	w       io.Writer
	single  bool // each object is a document of its own, not part of a list

	table output.Table
	began bool
}

// list is the document that holds several objects. Items is never null.
type list[T any] struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Items      []T    `json:"items"`
}

func (p *printer) print(page client.Page) error {
	switch format := p.options.format; {
	case format == "" || format == "wide":
		return p.printRows(page)
	case format != "name" && !p.single:
		return printDocument(p.w, format, list[json.RawMessage]{"v1", "List", append([]json.RawMessage{}, page.Items...)})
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
	if p.options.format == "name" {
		var obj metav1.PartialObjectMetadata
		if err := json.Unmarshal(item, &obj); err != nil {
			return err
		}
		_, err := fmt.Fprintf(p.w, "%s/%s\n", p.kind.singular, output.Escape(obj.Name))
		return err
	}
	if p.options.format == "yaml" && p.began {
		fmt.Fprintln(p.w, "---")
	}
	return printDocument(p.w, p.options.format, item)
}

func (p *printer) printRows(page client.Page) error {
	if len(page.Rows) == 0 {
		return nil
	}
	line := func(namespace string, cell func(column int) string) {
		var cells []string
		if p.options.everywhere {
			cells = append(cells, namespace)
		}
		for i, column := range page.Columns {
			if column.Priority == 0 || p.options.format == "wide" {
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

// printDocument writes "json" or "yaml".
func printDocument[T any](w io.Writer, format string, document T) error {
	if format == "json" {
		out := json.NewEncoder(w)
		out.SetIndent("", "    ")
		out.SetEscapeHTML(false)
		return out.Encode(document)
	}
	text, err := yaml.Marshal(document)
	if err == nil {
		_, err = w.Write(text)
	}
	return err
}
