package main

import (
	"log"
	"net"
	"os"
)

// greeting names the pod, and the caller's address as the pod sees it.
func greeting(caller net.Addr) []byte {
	name, _ := os.Hostname()
	host, _, _ := net.SplitHostPort(caller.String())
	return []byte(name + " " + host)
}

// greet answers each TCP connection and UDP packet that says something.
func greet(address string) {
	streams := listen(address)
	packets, err := net.ListenPacket("udp", address)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		for conn, err := streams.Accept(); err == nil; conn, err = streams.Accept() {
			go func() {
				_, _ = conn.Read(make([]byte, 100))
				_, _ = conn.Write(greeting(conn.RemoteAddr()))
				_ = conn.Close()
			}()
		}
	}()
	go func() {
		for {
			if _, caller, err := packets.ReadFrom(make([]byte, 100)); err == nil {
				_, _ = packets.WriteTo(greeting(caller), caller)
			}
		}
	}()
}
