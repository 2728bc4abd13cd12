// Package release tests what users install: the archives, go install, the image and the examples.
// Its builds take minutes, so its tests have the build tag "release", and "make test-release" runs them.
package release
