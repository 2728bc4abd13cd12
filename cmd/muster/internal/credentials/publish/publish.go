// Package publish puts the built-in CA, and what else replicas need to start, into Nomad variables, and fetches them
// from there in the replicas of the job in examples/nomad.
package publish

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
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
	// This is the order of writing: proxies are to trust a root before the servers use it.
	all := []*variable{{path: publicPath}, {path: httpsPath}, {path: keysPath}}
	for _, v := range all {
		if err := v.read(ctx, variables); err != nil {
			return nil, err
		}
	}
	public, https, keys := all[0].items, all[1].items, all[2].items
	if signer := keys["ca_signer"]; signer != "" && !authority.Trusts(signer) && !o.Force {
		return nil, fmt.Errorf("the replicas sign with a CA that %s does not trust, and replacing it would cut every call in the mesh: "+
			"use the folder that was published last, or pass --force", o.Folder.Path)
	}
	public["xds_ca"] = authority.Trust.Roots
	if err := o.fillHTTPS(https, authority, now); err != nil {
		return nil, err
	}
	if err := o.fillKeys(keys, authority, now); err != nil {
		return nil, err
	}
	for _, v := range all {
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
	path   string
	stored *api.Variable
	items  api.VariableItems
}

func (v *variable) read(ctx context.Context, variables *api.Variables) error {
	stored, _, err := variables.Peek(v.path, new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return fmt.Errorf("reading the Nomad variable %s: %w", v.path, err)
	}
	v.stored, v.items = cmp.Or(stored, api.NewVariable(v.path)), api.VariableItems{}
	maps.Copy(v.items, v.stored.Items)
	return nil
}

// write stores the items, and fails if the variable has changed since it was read.
func (v *variable) write(ctx context.Context, variables *api.Variables) (Written, error) {
	if maps.Equal(v.items, v.stored.Items) {
		return Written{Namespace: v.stored.Namespace, Path: v.path}, nil
	}
	v.stored.Items = v.items
	stored, _, err := variables.CheckedUpdate(v.stored, new(api.WriteOptions).WithContext(ctx))
	if err != nil {
		return Written{}, fmt.Errorf("writing the Nomad variable %s: %w", v.path, err)
	}
	return Written{Namespace: stored.Namespace, Path: v.path, Changed: true}, nil
}
