"""How a person gets in: a password, a second factor or OpenID Connect, with django-allauth."""
