package transport

import (
	"bufio"
	"encoding/binary"
	"net"
)

const (
	// A TLS record's header ends with the length of what follows it.
	recordHeader, recordLengthAt = 5, 3
	// recordBuffer has room for a whole ACK, which then takes one system call. Longer reads pass it by.
	recordBuffer = 512
)

// recordConn reads TLS records, and never two in one call. crypto/tls doubles its buffer whenever that holds the start of
// another record, and keeps it for life. Read this way, a connection keeps room for one record, and not for up to four.
type recordConn struct {
	net.Conn
	buffered *bufio.Reader
	// left is how many bytes of the current record have not been read.
	left int
}

func byRecords(socket net.Conn) net.Conn {
	return &recordConn{Conn: socket, buffered: bufio.NewReaderSize(socket, recordBuffer)}
}

func (r *recordConn) Read(buffer []byte) (int, error) {
	if r.left == 0 {
		header, err := r.buffered.Peek(recordHeader)
		if err != nil {
			return 0, err
		}
		r.left = recordHeader + int(binary.BigEndian.Uint16(header[recordLengthAt:]))
	}
	n, err := r.buffered.Read(buffer[:min(len(buffer), r.left)])
	r.left -= n
	return n, err
}

// recordListener accepts connections that are read by records.
type recordListener struct{ net.Listener }

func (l recordListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return byRecords(socket), nil
}
