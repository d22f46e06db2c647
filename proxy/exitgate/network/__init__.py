"""The resolver, the address guard and the certificate authority."""
