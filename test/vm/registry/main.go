// Command registry serves the test machine an image to pull, on its own loopback.
//
// The image is 127.0.0.1:5000/pulled:1: busybox, and the file named by the argument as /blob.
package main

import (
	"log"
	"net/http"
	"os"

	"podherd/test/internal/image"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: registry FILE")
	}
	log.Fatal(serve(os.Args[1]))
}

func serve(path string) error {
	const address = "127.0.0.1:5000"
	blob, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	busybox, err := image.Busybox("")
	if err != nil {
		return err
	}
	var registry image.Registry
	if err := registry.Put(busybox.With(address+"/pulled:1", image.File{Path: "blob", Mode: 0o644, Data: blob})); err != nil {
		return err
	}
	return http.ListenAndServe(address, &registry)
}
