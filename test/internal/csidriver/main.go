// Command csidriver is the node side of a CSI driver, for the tests. Its volumes are folders, which it really mounts.
//
//	csidriver NAME SOCKET DIR [CAPABILITY...]
//
// A test steers and watches it through DIR:
//
//	calls                a line for each call about a volume, written once it has had its effect
//	volumes/HANDLE       the data
//	hold/METHOD-HANDLE   while this exists, that call gets no answer
//	fail/METHOD-HANDLE   that call fails with the gRPC code in this file, such as "ABORTED", and has no effect; "OK" is a false success
//
// A call that breaks the specification's rules adds a line that begins with "VIOLATION".
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"os"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

type driver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedNodeServer
	name, dir    string
	capabilities []string
	busy         sync.Map // the context of the call under way, by handle
}

func main() {
	d, socket := &driver{name: os.Args[1], dir: os.Args[3], capabilities: os.Args[4:]}, os.Args[2]
	_ = os.Remove(socket)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(d.intercept))
	csi.RegisterIdentityServer(server, d)
	csi.RegisterNodeServer(server, d)
	log.Fatal(server.Serve(listener))
}

func (d *driver) note(format string, args ...any) {
	file, err := os.OpenFile(d.dir+"/calls", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()
	fmt.Fprintf(file, format+"\n", args...)
}

func (d *driver) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (answer any, err error) {
	about, ok := request.(interface {
		proto.Message
		GetVolumeId() string
	})
	if !ok {
		return handle(ctx, request)
	}
	method, volume := path.Base(info.FullMethod), about.GetVolumeId()
	if method != "NodeGetVolumeStats" { // which the kubelet makes beside the others
		if other, found := d.busy.Swap(volume, ctx); found && other.(context.Context).Err() == nil {
			d.note("VIOLATION %s of %s during another call", method, volume)
		}
		defer d.busy.CompareAndDelete(volume, ctx)
	}
	var code codes.Code
	if text, _ := os.ReadFile(d.dir + "/fail/" + method + "-" + volume); code.UnmarshalJSON(text) == nil {
		answer, err = &csi.NodePublishVolumeResponse{}, status.Error(code, "as the test asked") // any empty answer looks like this one
	} else {
		answer, err = handle(ctx, request)
	}
	text, _ := protojson.Marshal(about)
	compact, _ := json.Marshal(json.RawMessage(text))
	d.note("%s %s %s", volume, method, compact)
	for ctx.Err() == nil && exists(d.dir+"/hold/"+method+"-"+volume) {
		time.Sleep(20 * time.Millisecond)
	}
	return answer, err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (d *driver) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: d.name, VendorVersion: "1"}, nil
}

func (d *driver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	short, _, _ := strings.Cut(d.name, ".")
	info := &csi.NodeGetInfoResponse{NodeId: "id-for-" + short}
	if len(d.capabilities) > 0 {
		info.MaxVolumesPerNode, info.AccessibleTopology = 17, &csi.Topology{Segments: map[string]string{d.name + "/rack": "r1"}}
	}
	return info, nil
}

func (d *driver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	answer := &csi.NodeGetCapabilitiesResponse{}
	for _, name := range d.capabilities {
		rpc := &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_Type(csi.NodeServiceCapability_RPC_Type_value[name])}
		answer.Capabilities = append(answer.Capabilities, &csi.NodeServiceCapability{Type: &csi.NodeServiceCapability_Rpc{Rpc: rpc}})
	}
	return answer, nil
}
