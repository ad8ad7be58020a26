"""All input and output: log readers, LLM APIs, Kafka, HTTP services, verdict files and the NLI runtime."""
