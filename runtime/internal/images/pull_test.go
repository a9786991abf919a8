package images

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
)

func TestOnlyALackOfProgressIsAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		archive, began := &countingReader{Reader: strings.NewReader("slow archive")}, time.Now()
		err := withStallLimit(t.Context(), archive.bytes.Load, func(ctx context.Context) error {
			for range 12 {
				time.Sleep(49 * time.Minute)
				_, _ = archive.Read(make([]byte, 1))
			}
			<-ctx.Done()
			return ctx.Err()
		})
		if !errors.Is(err, errStalled) || time.Since(began) != 11*time.Hour {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestHugeMetadataIsRefusedBeforeItIsFetched(t *testing.T) {
	for _, kind := range []string{imagespec.MediaTypeImageIndex, imagespec.MediaTypeImageManifest, imagespec.MediaTypeImageConfig} {
		_, err := new(pull).checkEachBlob(nil).Handle(t.Context(), imagespec.Descriptor{MediaType: kind, Size: 1 << 30})
		if fmt.Sprint(err) != "its "+kind+" is larger than 16 MiB" {
			t.Errorf("got %v", err)
		}
	}
}
