package traefik

// readDockerTags reads the tags of Traefik's Docker provider. The Docker source has already acted on them.
func (in *instance) readDockerTags() {
	docker := in.root.at("docker")
	if in.subject.Container == nil {
		docker.ignore("it is for Traefik's Docker provider", "remove the tag; muster.address_mode chooses the network")
		return
	}
	docker.accept("network")
	docker.at("allownonrunning").flag(false)
	docker.at("lbswarm").ignore("Muster does not read Swarm's services", "remove the label")
	in.root.at("swarm").ignore("Muster does not read Swarm's services", "remove the label; traefik.docker.network chooses the network")
}
