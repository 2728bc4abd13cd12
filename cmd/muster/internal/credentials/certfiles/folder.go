package certfiles

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// pair is the paths of a chain and of its key, which may be one file.
type pair struct{ chain, key string }

var certbotFiles = []string{"fullchain.pem", "privkey.pem", "cert.pem", "chain.pem"}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// certbotPair returns the pair that certbot would put in a folder. Half of one counts, and so does one that is out of
// reach, so that they are reported.
func certbotPair(folder string) (found pair, ok bool) {
	found = pair{filepath.Join(folder, "fullchain.pem"), filepath.Join(folder, "privkey.pem")}
	_, err := os.Lstat(found.key)
	return found, err == nil || os.IsPermission(err) || exists(found.chain)
}

// list finds the pairs in a folder, and those that are not read only because of their chain's ending.
func list(folder string) (pairs, misnamed []pair, err error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, nil, err
	}
	own, _ := certbotPair(folder)
	isCertbots := exists(own.key)
	if isCertbots {
		pairs = append(pairs, own)
	}
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if strings.HasPrefix(entry.Name(), ".") || isCertbots && slices.Contains(certbotFiles, entry.Name()) {
			continue
		}
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			if inner, found := certbotPair(path); found {
				pairs = append(pairs, inner)
			}
			continue
		}
		extension := filepath.Ext(path)
		found := pair{path, strings.TrimSuffix(path, extension) + ".key"}
		switch strings.ToLower(extension) {
		case ".crt", ".pem":
			if !exists(found.key) {
				found.key = path
			}
			pairs = append(pairs, found)
		case ".cer", ".cert", ".der":
			if exists(found.key) {
				misnamed = append(misnamed, found)
			}
		}
	}
	return pairs, slices.DeleteFunc(misnamed, func(m pair) bool {
		return slices.ContainsFunc(pairs, func(p pair) bool { return p.key == m.key })
	}), nil
}
