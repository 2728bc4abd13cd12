package ca

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"slices"
	"testing"
	"time"
)

// verifyXDS judges the folder's certificate for the xDS servers as a peer with the folder's roots would.
func verifyXDS(t *testing.T, f Folder, name string, usage x509.ExtKeyUsage) error {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(f.XDSPaths())
	check(t, err)
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: poolOf(mustOpen(t, f).roots), DNSName: name, CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{usage}})
	return err
}

func TestTheXDSCertificateProvesOnlyAServerOfItsNames(t *testing.T) {
	f := fresh(t)
	_, err := f.IssueXDS(nil, now)
	check(t, err)
	check(t, verifyXDS(t, f, XDSName, x509.ExtKeyUsageServerAuth))
	refused(t, verifyXDS(t, f, XDSName, x509.ExtKeyUsageClientAuth), "key usage")

	_, err = f.IssueXDS([]string{"Muster.Internal", "10.0.0.1"}, now)
	check(t, err)
	check(t, verifyXDS(t, f, "muster.internal", x509.ExtKeyUsageServerAuth))
	check(t, verifyXDS(t, f, "10.0.0.1", x509.ExtKeyUsageServerAuth))
	refused(t, verifyXDS(t, f, XDSName, x509.ExtKeyUsageServerAuth), "not "+XDSName)
	if info, err := os.Stat(f.file(xdsKeyFile)); err != nil || info.Mode().Perm() != keyMode {
		t.Errorf("the key's file is %v: %v", info, err)
	}
	for _, name := range []string{"", "a b", "a.test:18000", "spiffe://a/b", "a.*.test"} {
		_, err := f.IssueXDS([]string{name}, now)
		refused(t, err, "not a DNS name")
	}
}

func TestARootIsNotRetiredUnderTheXDSCertificate(t *testing.T) {
	f := fresh(t)
	_, err := f.IssueXDS([]string{"muster.internal"}, now)
	check(t, err)
	check(t, f.Add(now))
	check(t, f.Switch(now))
	_, err = f.Retire(now, 0)
	refused(t, err, "muster ca issue")

	_, err = f.IssueXDS(nil, now)
	check(t, err)
	_, err = f.Retire(now, 0)
	check(t, err)
	check(t, verifyXDS(t, f, "muster.internal", x509.ExtKeyUsageServerAuth))
}

func TestAnOperatorsXDSFilesAreNotReplaced(t *testing.T) {
	for _, name := range []string{xdsFile, xdsKeyFile} {
		f := fresh(t)
		own := mustOpen(t, f).Trust.Roots
		check(t, create(f.file(name), own, keyMode))
		_, err := f.IssueXDS(nil, now)
		refused(t, err, "move it away")
		if kept, _ := os.ReadFile(f.file(name)); string(kept) != own {
			t.Errorf("%s has changed", name)
		}
	}
}

func TestAServerCertificateIsRenewedOnlyWhenItMustBe(t *testing.T) {
	const ttl = 10 * time.Hour
	a, names := mustOpen(t, fresh(t)), []string{"b.test", "*.a.test"}
	old, err := a.IssueServer(names, now, ttl)
	check(t, err)
	for name, test := range map[string]struct {
		signer  *Authority
		names   []string
		age     time.Duration
		renewed bool
	}{
		"the same":       {a, []string{"*.a.test", "b.test"}, ttl / 3, false},
		"old":            {a, names, ttl * 2 / 3, true},
		"other names":    {a, names[:1], 0, true},
		"another signer": {mustOpen(t, fresh(t)), names, 0, true},
	} {
		got, err := test.signer.RenewServer(old, test.names, now.Add(test.age), ttl)
		check(t, err)
		if (got != old) != test.renewed || test.renewed && !slices.Equal(got.Names(), test.names) {
			t.Errorf("%s: renewed is %t, with the names %v", name, got != old, got.Names())
		}
	}
}
