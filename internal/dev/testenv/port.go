package testenv

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
	"testing"
)

// ReservePort returns a free loopback TCP port that no other caller, in any process, gets until the reservation is
// closed. Nothing else takes it by chance either, even while its server is down: it lies below the range from which
// the kernel assigns ports.
func ReservePort() (port int, reservation io.Closer, err error) {
	const first, count = 20000, 7000
	for range 200 {
		port = first + rand.IntN(count)
		// The UDP port of the same number is the lock: it works between users and ends with its holder.
		if reservation, err = net.ListenPacket("udp4", loopback(port)); err != nil {
			continue
		}
		if err = probePort(port); err == nil {
			return port, reservation, nil
		}
		err = errors.Join(err, reservation.Close())
	}
	return 0, nil, fmt.Errorf("no free loopback port: %w", err)
}

func probePort(port int) error {
	// A child that is being started would hold the listener for a moment after it is closed here.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	listener, err := net.Listen("tcp4", loopback(port))
	if err != nil {
		return err
	}
	return listener.Close()
}

// FreeAddr returns a loopback host:port that is reserved for this test, and on which nothing listens.
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	port, reservation, err := ReservePort()
	Must(tb, err)
	tb.Cleanup(func() { _ = reservation.Close() })
	return loopback(port)
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
