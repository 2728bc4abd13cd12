// Package publish puts the built-in CA, and what else replicas need to start, into Nomad variables, and fetches them
// from there in the replicas of the job in examples/nomad.
package publish

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/internal/ca"
	"github.com/muster/muster/internal/files/atomicfile"
	"github.com/muster/muster/internal/files/secretfile"
)

// Nomad lets a task read the variables at the paths of its job, its group and itself, and every task the one above them.
// The job also has the gateways, so no key is at the job's own path.
const (
	publicPath = "nomad/jobs"
	keysPath   = "nomad/jobs/muster/server"
	// httpsPath is apart, since an operator may replace that variable whole.
	httpsPath = keysPath + "/serve"
)

const (
	adminTokenFile = "admin.token"
	// httpsTTL is within the 825 days beyond which Apple's clients refuse a certificate.
	httpsTTL = 820 * 24 * time.Hour
)

// Options say what to publish.
type Options struct {
	Folder ca.Folder
	// Namespace is that of the replicas, and the only one to get keys. JobNamespaces are further ones that get the roots.
	Namespace     string
	JobNamespaces []string
	// HTTPSNames ask for a certificate for the gateways. With none, one that Muster issued is renewed, and any other left alone.
	HTTPSNames []string
	// Force replaces a CA that the folder does not trust.
	Force bool
}

// Written is one variable that is now up to date.
type Written struct {
	Namespace, Path string
	Changed         bool
}

// AdminTokenPath is the file in which [Nomad] leaves the token of the replicas' admin API.
func (o Options) AdminTokenPath() string { return filepath.Join(o.Folder.Path, adminTokenFile) }

// Nomad brings the variables up to date, and keeps any other items that they have. It changes nothing unless it could read
// all of them. With an error, it still returns those that it wrote.
func Nomad(ctx context.Context, variables *api.Variables, o Options, now time.Time) (written []Written, _ error) {
	authority, err := o.Folder.Open(now)
	if err != nil {
		return nil, err
	}
	private := []*variable{{namespace: o.Namespace, path: httpsPath}, {namespace: o.Namespace, path: keysPath}}
	for _, v := range private {
		if err := v.read(ctx, variables); err != nil {
			return nil, err
		}
	}
	https, keys := private[0].items, private[1].items
	if signer := keys["ca_signer"]; signer != "" && !authority.Trusts(signer) && !o.Force {
		return nil, fmt.Errorf("the replicas sign with a CA that %s does not trust, and replacing it would cut every call in the mesh: "+
			"use the folder that was published last, or pass --force", o.Folder.Path)
	}
	public, err := o.readPublic(ctx, variables, keys["ca_roots"]+authority.Trust.Roots)
	if err != nil {
		return nil, err
	}
	for _, v := range public {
		v.items["xds_ca"] = authority.Trust.Roots
	}
	if err := o.fillHTTPS(https, authority, now); err != nil {
		return nil, err
	}
	if err := o.fillKeys(keys, authority, now); err != nil {
		return nil, err
	}
	// Proxies are to trust a root before the servers use it.
	for _, v := range slices.Concat(public, private) {
		if len(v.items) == 0 {
			continue
		}
		result, err := v.write(ctx, variables)
		if err != nil {
			return written, err
		}
		written = append(written, result)
	}
	return written, nil
}

// readPublic returns the variables that are to have the roots: those of the namespaces that are named, and any other that has one
// of these roots already. A rotation would otherwise cut off the proxies there.
func (o Options) readPublic(ctx context.Context, variables *api.Variables, roots string) (public []*variable, _ error) {
	listed, _, err := variables.PrefixList(publicPath, (&api.QueryOptions{Namespace: api.AllNamespacesNamespace}).WithContext(ctx))
	if err != nil {
		return nil, fmt.Errorf("listing Nomad's variables: %w", err)
	}
	named := append([]string{o.Namespace}, o.JobNamespaces...)
	namespaces := slices.Clone(named)
	for _, each := range listed {
		if each.Path == publicPath {
			namespaces = append(namespaces, each.Namespace)
		}
	}
	slices.Sort(namespaces)
	for _, namespace := range slices.Compact(namespaces) {
		v := &variable{namespace: namespace, path: publicPath}
		if err := v.read(ctx, variables); err != nil {
			return nil, err
		}
		if slices.Contains(named, namespace) || shareCertificate(v.items["xds_ca"], roots) {
			public = append(public, v)
		}
	}
	return public, nil
}

// shareCertificate reports whether two texts of PEM have a block in common.
func shareCertificate(a, b string) bool {
	for block, rest := pem.Decode([]byte(a)); block != nil; block, rest = pem.Decode(rest) {
		if strings.Contains(b, string(pem.EncodeToMemory(block))) {
			return true
		}
	}
	return false
}

func (o Options) fillKeys(items api.VariableItems, authority *ca.Authority, now time.Time) (err error) {
	items["ca_roots"] = authority.Trust.Roots
	if items["ca_signer"], items["ca_key"], err = authority.Signer(); err != nil {
		return err
	}
	// The signer's key lies beside this one, so a shorter life would protect nothing.
	xds, err := authority.RenewServer(ca.ServerCertificate{Chain: items["tls_cert"], Key: items["tls_key"]}, []string{ca.XDSName}, now, 0)
	if err != nil {
		return err
	}
	items["tls_cert"], items["tls_key"] = xds.Chain, xds.Key
	items["admin_token"], err = o.adminToken(items["admin_token"])
	return err
}

func (o Options) fillHTTPS(items api.VariableItems, authority *ca.Authority, now time.Time) error {
	old := ca.ServerCertificate{Chain: items["https_cert"], Key: items["https_key"]}
	names := o.HTTPSNames
	switch isForeign := old.Chain != "" && old.Names() == nil; {
	case isForeign && len(names) > 0:
		return fmt.Errorf("%s has a certificate that Muster did not issue: leave out --https-name to keep it, or first remove that variable", httpsPath)
	case len(names) == 0:
		names = old.Names()
	}
	if len(names) == 0 {
		return nil
	}
	renewed, err := authority.RenewServer(old, names, now, httpsTTL)
	items["https_cert"], items["https_key"] = renewed.Chain, renewed.Key
	return err
}

// adminToken returns the token in the folder. If there is none, it first writes the published one there, or a new one.
func (o Options) adminToken(published string) (string, error) {
	token, err := secretfile.ReadToken(o.AdminTokenPath())
	if !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	token = cmp.Or(published, rand.Text())
	return token, atomicfile.Write(o.AdminTokenPath(), strings.NewReader(token+"\n"), 0o600)
}

// variable is a Nomad variable as it was read, and the items that it is to have.
type variable struct {
	namespace, path string
	stored          *api.Variable
	items           api.VariableItems
}

func (v *variable) read(ctx context.Context, variables *api.Variables) error {
	stored, _, err := variables.Peek(v.path, (&api.QueryOptions{Namespace: v.namespace}).WithContext(ctx))
	if err != nil {
		return fmt.Errorf("reading the Nomad variable %s in the namespace %s: %w", v.path, v.namespace, err)
	}
	v.stored, v.items = cmp.Or(stored, api.NewVariable(v.path)), api.VariableItems{}
	maps.Copy(v.items, v.stored.Items)
	return nil
}

// write stores the items, and fails if the variable has changed since it was read.
func (v *variable) write(ctx context.Context, variables *api.Variables) (Written, error) {
	result := Written{Namespace: v.namespace, Path: v.path, Changed: !maps.Equal(v.items, v.stored.Items)}
	if !result.Changed {
		return result, nil
	}
	v.stored.Namespace, v.stored.Items = v.namespace, v.items
	if _, _, err := variables.CheckedUpdate(v.stored, (&api.WriteOptions{Namespace: v.namespace}).WithContext(ctx)); err != nil {
		return Written{}, fmt.Errorf("writing the Nomad variable %s in the namespace %s: %w", v.path, v.namespace, err)
	}
	return result, nil
}
