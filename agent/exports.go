package agent

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"

	"podherd/agent/internal/builtin/claims"
	"podherd/agent/internal/builtin/services/dns"
	"podherd/agent/internal/serve/api"
	"podherd/agent/internal/source/files"
	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/status/timeline"
	"podherd/internal/apitypes"
	"podherd/runtime"
)

// ManifestFile is the verdict on one file: its Path, its State, the Objects
// that count from it, and its Errors, Warnings and Notes.
type ManifestFile = apitypes.ManifestFile

// ManifestProblem is one error, warning or note. Its String is ready to print.
type ManifestProblem = apitypes.ManifestProblem

// Validate gives the verdicts that an agent would give on files, folders and
// "-" for stdin, taken together as one folder. It needs no agent and no root.
// A file named in paths is checked whatever its name. The error is about a
// path that does not exist; a bad manifest is a file with Errors.
func Validate(paths []string, stdin io.Reader) ([]ManifestFile, error) {
	return ValidateWith(paths, stdin, ValidateOptions{})
}

// ValidateReferences is [Validate] for files that stand on their own. It also warns of what
// an object names and no file provides. Given one file alone, it only notes what is missing.
func ValidateReferences(paths []string, stdin io.Reader) ([]ManifestFile, error) {
	return ValidateWith(paths, stdin, ValidateOptions{References: true})
}

// ValidateOptions are the choices of [ValidateWith].
type ValidateOptions struct {
	Namespace  string // for the objects that name none, if not "default"
	References bool   // as in [ValidateReferences]
}

// ValidateWith is [Validate] with options.
func ValidateWith(paths []string, stdin io.Reader, with ValidateOptions) ([]ManifestFile, error) {
	if !with.References {
		return files.Check(paths, stdin, with.Namespace, nil)
	}
	options := manifest.ReferenceOptions{WhyUnbound: claims.WhyUnbound}
	if len(paths) == 1 {
		info, err := os.Stat(paths[0])
		options.Partial = err != nil || !info.IsDir()
	}
	return files.Check(paths, stdin, with.Namespace, &options)
}

// PodHistory is what the agent knows of one incarnation of a pod: the Pod, whether it
// is Gone, its Moments, Events and last Output, and the Lines of its fields.
type PodHistory = timeline.History

// RunOutput is the last Lines that one Run of a Container wrote.
type RunOutput = timeline.Output

// Image describes an image on the node: its Name, Digest and Size, whether it
// was Imported, when it was Updated, and what it is UsedBy.
type Image = runtime.Image

// PullReport is one line of the answer to a pull: the bytes Done of the Total
// and, in the last, the Image or the Error.
type PullReport = api.PullReport

// ServeNames is the pods' name server, a process that outlives the agent.
// Its arguments are those that the agent appends to [Config.NameServerArgs].
func ServeNames(ctx context.Context, dir, address string) error {
	ip, err := netip.ParseAddr(address)
	if err != nil || !ip.Is4() {
		return fmt.Errorf("%q is not an IPv4 address", address)
	}
	return dns.Serve(ctx, dir, ip)
}
