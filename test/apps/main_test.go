//go:build root && apps

package apps

import (
	"testing"

	"podherd/test/internal/node"
)

// programs is where a node finds the real tools.
const programs = node.Checkout + "/.cache/test/apps"

// examples holds the files of the guides.
const examples = node.Checkout + "/deploy/examples"

func TestMain(m *testing.M) { node.Main(m) }
