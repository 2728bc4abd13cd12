package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"time"
)

// certificate is a self-signed one for 127.0.0.1, in DER.
type certificate struct{ Leaf, Key []byte }

func newCertificate() (*certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	var c certificate
	if c.Leaf, err = x509.CreateCertificate(rand.Reader, template, template, key.Public(), key); err != nil {
		return nil, err
	}
	c.Key, err = x509.MarshalECPrivateKey(key)
	return &c, err
}

func (c *certificate) forServer() (*tls.Config, error) {
	key, err := x509.ParseECPrivateKey(c.Key)
	return &tls.Config{NextProtos: []string{"h2"}, Certificates: []tls.Certificate{{Certificate: [][]byte{c.Leaf}, PrivateKey: key}}}, err
}

func (c *certificate) forClient() (*tls.Config, error) {
	leaf, err := x509.ParseCertificate(c.Leaf)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	// Envoy fills its records from the first, which decides how large the buffer of a server grows.
	return &tls.Config{RootCAs: roots, DynamicRecordSizingDisabled: true}, nil
}
