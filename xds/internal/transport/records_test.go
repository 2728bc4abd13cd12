package transport

import (
	"bytes"
	"io"
	"net"
	"slices"
	"testing"
)

func TestNoReadCrossesTheEndOfARecord(t *testing.T) {
	var sent []byte
	var ends []int
	for _, length := range []int{0, 20, recordBuffer - 33, 16 << 10, 1, 16 << 10} {
		sent = append(append(sent, 23, 3, 3, byte(length>>8), byte(length)), bytes.Repeat([]byte{0xff}, length)...)
		ends = append(ends, len(sent))
	}
	client, server := net.Pipe()
	go func() {
		_, _ = client.Write(sent) // What is missing shows below.
		_ = client.Close()
	}()
	var got []byte
	buffer := make([]byte, len(sent))
	for records := byRecords(server); ; {
		n, err := records.Read(buffer)
		if err == io.EOF { //nolint:errorlint // A reader does not wrap it.
			break
		}
		if err != nil || slices.ContainsFunc(ends, func(end int) bool { return len(got) < end && end < len(got)+n }) {
			t.Fatalf("a read at %d has %d bytes: %v", len(got), n, err)
		}
		got = append(got, buffer[:n]...)
	}
	if !bytes.Equal(got, sent) {
		t.Errorf("%d bytes are not the %d that were sent", len(got), len(sent))
	}
}
